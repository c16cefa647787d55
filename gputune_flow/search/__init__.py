"""Decide which candidates to try."""
