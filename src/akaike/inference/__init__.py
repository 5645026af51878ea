"""Inference from a fit or a ranking: averages, intervals, effects, checks and verdicts."""
