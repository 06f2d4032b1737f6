"""The readers: an entailment model, a language model or a sentence encoder, each frozen."""
