"""Divergence, pseudo-true parameters and optimism for a known true distribution."""
