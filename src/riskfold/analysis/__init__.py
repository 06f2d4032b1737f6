"""Scores of prediction tables against labels."""
