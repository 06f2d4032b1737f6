"""The first stage of reading: a file's bytes become a table of text."""
