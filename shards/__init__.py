"""The dataset format, storage, and what else both sides share. Only the errors are public."""

from tarfold.shards.errors import DataError, DecodeError, StorageError, TarfoldError, UsageError

__all__ = ["DataError", "DecodeError", "StorageError", "TarfoldError", "UsageError"]
