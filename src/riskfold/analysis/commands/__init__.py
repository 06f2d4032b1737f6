"""These modules compute the results of `riskfold evaluate`, `agree` and `compare`."""
