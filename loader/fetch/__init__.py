"""Stage 2: look the chosen samples up in the indexes, and bring their bytes near."""
