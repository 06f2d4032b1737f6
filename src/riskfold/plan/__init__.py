"""What a study will run: its jobs, their digests and their files."""
