"""From feature values to bins: finding the edges, and the dense and sparse binned matrices."""
