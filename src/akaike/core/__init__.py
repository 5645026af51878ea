"""The shared data types and interfaces: samples, designs, fits, results and predictors."""
