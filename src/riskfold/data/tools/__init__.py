"""The second stage of reading: an annotation tool's export becomes a plain table."""
