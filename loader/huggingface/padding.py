"""The padding of `input_ids`: where it is after a transform, and that of the lists beside them."""

import warnings
from collections.abc import Collection, Iterable

import torch

from tarfold.loader.batch.specs import ColumnSpec
from tarfold.loader.batch.task import Batch
from tarfold.loader.huggingface.packing import ATTENTION, IDS

_LENGTH = f"{IDS}.length"


def padded_tokens(specs: Iterable[ColumnSpec]) -> tuple[ColumnSpec, ...]:
    """Pick the padded lists of whole numbers."""
    lists = (one for one in specs if one.beside.length and len(one.shape) == 1)
    return tuple(one for one in lists if "int" in str(one.dtype))


def with_lengths(batch: Batch, specs: Collection[ColumnSpec], takes: Collection[str]) -> Batch:
    """Give `input_ids` the lengths of the list that they are, or warn if their padding counts."""
    ids = batch.get(IDS)
    if _LENGTH in batch or not isinstance(ids, torch.Tensor) or ids.ndim != 2:
        return batch
    for spec in specs:
        source, length = batch.get(spec.key), spec.beside.length or ""
        if length in batch and isinstance(source, torch.Tensor) and source.equal(ids):
            return batch | {_LENGTH: batch[length]}
    # A single such value may be a token.
    padded = [one for one in specs if (ids[:, -2:] == one.pad_value).sum(1).eq(2).any()]
    if padded and (harm := _harm(batch, takes)):
        warnings.warn(
            f"the padding of {IDS} {harm}, since the transform has dropped their lengths. Also "
            f"return {_LENGTH!r}: batch[{padded[0].beside.length!r}]",
            stacklevel=2,
        )
    return batch


def cut_alike(batch: Batch) -> Batch:
    """Pad lists that are as long as `input_ids`, such as the labels, no further than those."""
    ids, lengths = batch.get(IDS), batch.get(_LENGTH)
    if not (isinstance(ids, torch.Tensor) and isinstance(lengths, torch.Tensor) and ids.ndim == 2):
        return batch
    width, cut = ids.shape[1], dict(batch)
    for key, entry in batch.items():
        own = batch.get(f"{key}.length")
        is_wider = isinstance(entry, torch.Tensor) and entry.ndim == 2 and entry.shape[1] > width
        if is_wider and isinstance(own, torch.Tensor) and own.equal(lengths):
            cut[key] = entry[:, :width].contiguous()
    return cut


def _harm(batch: Batch, takes: Collection[str]) -> str | None:
    ids, labels = batch[IDS], batch.get("labels")
    if isinstance(labels, torch.Tensor) and labels.shape == ids.shape:
        # With other labels, it may be a causal model, whose real tokens see no padding.
        is_counted = labels.equal(ids) and "labels.length" not in batch
        return "counts in the loss" if is_counted else None
    return "is attended to" if ATTENTION in takes and ATTENTION not in batch else None
