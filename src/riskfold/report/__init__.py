"""What a study publishes."""
