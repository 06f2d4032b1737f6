"""Definitions that every layer shares. Imports neither torch nor a sibling package."""
