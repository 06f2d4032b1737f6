"""The fourth stage of reading: one or more files become a study's posts."""
