"""Read CSV, TSV, Excel and Parquet files into frames."""
