"""The `quantref` command: a thin layer over the public functions."""
