"""The kinds of system: each learns from posts, or not, and scores posts."""
