"""One module per command, each with a function `run` that takes the parsed arguments."""
