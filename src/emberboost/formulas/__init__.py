"""Scalar maths, written once: compiled by Numba for the CPU and printed as C for devices."""
