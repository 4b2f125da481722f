"""Send the rows of a split node to its children."""
