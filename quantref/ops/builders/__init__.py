"""The functions of `qr.ops`, which build graphs by hand."""
