"""Reading users' tables and finding samples in them, for `--table` and for sample submissions."""
