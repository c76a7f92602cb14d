"""Scores for a finished model, with and without labels."""
