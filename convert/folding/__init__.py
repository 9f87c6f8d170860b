"""From labels, groups and ids to folds, on arrays alone."""
