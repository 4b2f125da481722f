"""Fits on Dask's workers. The client runs the round loop and the callbacks; each worker grows every tree with it.

On the client: `partitions` finds the rows, `attempt` calls the workers and `session` mirrors their fit.
On a worker: `worker` answers those calls and `worker_fit` trains. `allreduce` adds up the workers' sums, over
`connections` or, on one machine, in `shared_memory`.
"""
