"""Stage 1: find the source files, and read their records. Each format is one module."""
