"""The space of sub-models and the exact best-subset search over it."""
