"""Comparisons and the papers' experiments."""
