"""The systems that a language model is compared with."""
