"""Keeping pages of a dataset's files in RAM and on disk, for all ranks of a host."""
