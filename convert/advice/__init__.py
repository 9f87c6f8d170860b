"""What `tarfold inspect` finds out, and the command that it suggests."""
