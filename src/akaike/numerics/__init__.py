"""Model-independent linear algebra, special functions and optimisers."""
