"""What stands behind LightGBM's import paths. Import from those, not from here."""
