"""Policies that narrow, order or price the splits."""
