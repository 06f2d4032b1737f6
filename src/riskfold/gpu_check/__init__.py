"""`riskfold gpu-check`: riskfold on this machine's GPU, with random weights and invented posts."""
