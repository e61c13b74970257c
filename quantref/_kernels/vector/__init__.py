"""Kernels that are compiled once for each instruction set, as `<module>_<instruction set>`."""
