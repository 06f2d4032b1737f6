"""These modules estimate the tokens, memory, hours and requests of the jobs that are due."""
