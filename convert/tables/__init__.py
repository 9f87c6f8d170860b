"""Stage 4: join the user's CSV, JSON Lines and Parquet tables to the scanned records."""
