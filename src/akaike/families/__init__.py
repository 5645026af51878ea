"""Response distributions for regression: one module per family, links and wrappers."""
