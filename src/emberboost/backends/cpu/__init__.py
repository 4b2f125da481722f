"""The CPU back end: compiled functions that release the GIL, on a thread pool of our own."""
