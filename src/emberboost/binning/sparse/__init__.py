"""Bins that are kept as their non-zeros."""
