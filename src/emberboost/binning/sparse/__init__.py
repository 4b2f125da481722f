"""Bins that are kept as their non-zeros, and the grower for them. The same formulas serve every back end."""
