"""The formula language. It has its own parser and evaluator, so formulas cannot run code."""
