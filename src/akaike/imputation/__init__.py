"""Multiple imputation of missing values, and models pooled over imputed datasets."""
