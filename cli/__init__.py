"""The `tarfold` command. Nothing here is for import by other programs."""
