"""Compiled linear algebra, and Newton's method."""
