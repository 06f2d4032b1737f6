"""The CPU time of what users call, on real posts, beside scripts that do the same work."""
