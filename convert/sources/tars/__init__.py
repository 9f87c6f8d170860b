"""WebDataset tars as a source: their files, and the samples that those make."""
