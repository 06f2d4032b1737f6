"""These modules hold all that is known of the results of earlier releases."""
