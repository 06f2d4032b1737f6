"""Only for the rules that `riskfold init` of version 0.1 copied into a study folder. See `hosted`."""
