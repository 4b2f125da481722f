"""Fits on Dask's workers. The client runs the round loop and the callbacks; each worker grows every tree with it.

On the client: `partitions` finds the rows, `cluster` calls the workers and `session` mirrors their fit.
On a worker: `hosting` answers those calls, `shard` trains, and `butterfly` adds up sums over `links`.
"""
