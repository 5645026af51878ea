"""Adapters from external and user-defined models to `FittedModel`."""
