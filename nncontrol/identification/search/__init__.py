"""Trying model structures, one family a file, and choosing among them by held-out free-run error."""
