"""The dataset format. Only the error family is public."""

from tarfold.shards.errors import DataError, DecodeError, StorageError, TarfoldError, UsageError

__all__ = ["DataError", "DecodeError", "StorageError", "TarfoldError", "UsageError"]
