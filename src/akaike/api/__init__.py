"""Public functions and their result classes."""
