"""Combiners make one prediction table of several, and rules make answers of a table."""
