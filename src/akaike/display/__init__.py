"""Presentation of results: terminal output, text formats, plots and the HTML report."""
