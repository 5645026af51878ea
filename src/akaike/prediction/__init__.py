"""Prediction from fit results, without access to the fitted rows."""
