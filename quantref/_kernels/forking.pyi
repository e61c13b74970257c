"""Importing it registers the hooks. Its one function is for Cython."""
