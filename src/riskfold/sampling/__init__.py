"""`riskfold sample`: which posts to annotate next, and the files that carry them to the annotators."""
