"""Scalar maths, written once: compiled for the CPU and printed as C for devices."""
