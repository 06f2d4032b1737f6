"""From prediction tables to ensembles and decisions."""
