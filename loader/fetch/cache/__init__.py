"""Keeping fetched bytes in RAM or on a disk, for later epochs and for the host's other ranks."""
