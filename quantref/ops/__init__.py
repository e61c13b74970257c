"""The operator set: one module a family, and the functions that build graphs by hand."""
