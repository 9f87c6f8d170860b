"""Stage 3: read every record once, to check it, sum it up and keep a small row of it."""
