"""The system of the preset `strong`: one pass over a post, and a small head for each task."""
