"""Goodness-of-fit checks based on randomised quantile residuals."""
