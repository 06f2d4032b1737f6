"""Explainable suicide-risk models for social-media posts. Research software, not a clinical tool."""

__version__ = "0.2.0"
