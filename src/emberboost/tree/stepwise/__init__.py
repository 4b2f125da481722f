"""Growth one split at a time, on any back end, for the options that depend on the order of splits."""
