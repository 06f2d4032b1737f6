"""These modules do the work of each job."""
