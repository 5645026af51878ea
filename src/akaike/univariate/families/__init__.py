"""The built-in families, and an adapter for SciPy's."""
