"""Streaming statistics, comparison, reports and golden vectors."""
