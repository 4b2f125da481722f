"""Compile kernels and device functions: to machine code for the CPU, and to C for GPUs."""
