"""Candidate sets, search problem construction, and the weighted ranking table."""
