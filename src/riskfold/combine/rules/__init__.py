"""Decision rules, which make answers of a prediction table."""
