"""Shared infrastructure: errors, array types, compilation, threads and progress reporting."""
