"""One module builds each group of tables."""
