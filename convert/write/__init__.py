"""Stage 7: bring the records to their shards, write those, and commit the manifest."""
