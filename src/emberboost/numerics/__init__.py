"""Arithmetic that gives the same bits everywhere: hashed draws, exact sums, sorting and percentiles."""
