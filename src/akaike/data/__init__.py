"""Convert files and frames to validated columns."""
