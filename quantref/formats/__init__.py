"""Model files and sample data. Nothing outside this folder knows a file format."""

from quantref.formats.models import load, save

__all__ = ["load", "save"]
