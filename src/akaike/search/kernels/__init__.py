"""Compiled kernels of the subset search."""
