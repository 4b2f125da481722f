"""The CPU back end: Numba functions that release the GIL, on a thread pool of our own."""
