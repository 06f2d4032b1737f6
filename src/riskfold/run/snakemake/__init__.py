"""These modules hold all that relies on how Snakemake and its SLURM plugins work inside."""
