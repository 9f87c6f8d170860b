"""Stage 2: the statistics that a scan keeps of each feature, and the meaning that follows."""
