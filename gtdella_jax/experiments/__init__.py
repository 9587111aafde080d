"""Reproducible experiments and their plots."""
