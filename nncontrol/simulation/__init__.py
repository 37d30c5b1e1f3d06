"""The closed loop, and its Gymnasium and python-control adapters."""
