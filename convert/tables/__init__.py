"""Stage 4: join the user's CSV and Parquet tables to the scanned records."""
