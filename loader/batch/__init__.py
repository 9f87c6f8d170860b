"""Stage 4: run the user's transforms, and stack the samples into tensors."""
