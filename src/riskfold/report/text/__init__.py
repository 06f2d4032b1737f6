"""These modules write the findings, the methods and the checklist."""
