"""These are the fast paths of the engine, and the check that they compute what stock transformers does."""
