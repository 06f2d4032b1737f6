"""This package makes a study's tables, figures, methods and pages."""
