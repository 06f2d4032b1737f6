"""`riskfold init`: a new study folder, and its draft from a file of labelled posts."""
