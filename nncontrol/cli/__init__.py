"""The ``nncontrol`` command."""
