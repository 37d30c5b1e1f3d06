"""Function approximation that knows nothing of control."""
