"""Adapters for statsmodels results."""
