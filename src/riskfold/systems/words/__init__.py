"""These kinds classify posts by their TF-IDF features."""
