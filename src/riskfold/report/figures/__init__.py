"""These modules draw the figures."""
