"""One small reader for the shape of each tool's export. Each makes a plain table of a `Sheet`."""
