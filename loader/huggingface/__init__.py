"""tarfold's loaders in Hugging Face's Accelerate and Trainer."""

from typing import TYPE_CHECKING, Any

from tarfold.shards.errors import needs_extra

with needs_extra("huggingface"):
    from tarfold.loader.huggingface.prepared import prepare

if TYPE_CHECKING:
    from tarfold.loader.huggingface.trainer import Trainer

__all__ = ["Trainer", "prepare"]


def __getattr__(name: str) -> Any:
    # `prepare` needs no transformers.
    if name != "Trainer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("huggingface"):
        from tarfold.loader.huggingface.trainer import Trainer
    return Trainer
