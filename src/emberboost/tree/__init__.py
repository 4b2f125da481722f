"""Growing a round's trees: plan, partition, build histograms, all-reduce, evaluate."""
