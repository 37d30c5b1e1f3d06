"""State estimators that run inside the loop."""
