"""The GPU back end: one set of kernels, one launcher, and a small adapter per runtime."""
