"""Models with random effects, integrated by quadrature or by Laplace's method."""
