"""Protocols, signals and the result of a run."""
