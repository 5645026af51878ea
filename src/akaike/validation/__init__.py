"""Validation of a selection procedure: on held-out rows, external data and simulations."""
