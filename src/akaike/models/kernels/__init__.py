"""The compiled objectives: independent rows, Cox's risk sets and random effects."""
