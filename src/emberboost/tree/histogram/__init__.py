"""Sum the gradients of a node's rows, bin by bin."""
