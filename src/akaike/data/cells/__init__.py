"""Parse the cells of one column into validated numbers or labels."""
