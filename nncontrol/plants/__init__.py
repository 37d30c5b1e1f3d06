"""Plants, tasks and scenarios."""
