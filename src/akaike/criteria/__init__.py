"""Model selection criteria: penalised likelihoods, cross-validation and the bootstrap."""
