"""These modules fine-tune all weights of a model that is sharded over several processes."""
