"""GLMs with a high-cardinality factor, whose effects are profiled out of the design."""
