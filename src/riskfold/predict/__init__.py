"""A finished study's final system on new posts."""
