"""Logs in, models out."""
