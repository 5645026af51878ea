"""Regressions on a Dask frame, which is read by partition and never materialised."""
