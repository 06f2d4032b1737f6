"""The jobs of a study: what each depends on, where it writes, and what it runs."""
