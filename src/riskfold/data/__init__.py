"""Reading, folding and auditing the files that users bring."""
