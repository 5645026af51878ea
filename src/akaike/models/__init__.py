"""Fitted models: the common interface, regressions and model checks."""
