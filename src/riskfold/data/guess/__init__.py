"""Guessing what a file's columns hold, for `riskfold init` to draft a study. No study reads by it."""
