"""Univariate distributions: families, censoring, estimation and quantiles."""
