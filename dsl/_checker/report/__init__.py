"""Diagnostics and reports, and how they look."""
