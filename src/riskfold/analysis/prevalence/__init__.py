"""These modules estimate how common each label is in a corpus."""
