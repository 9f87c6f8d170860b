"""A record in memory, whatever its source. Nothing here reads or writes a file."""
