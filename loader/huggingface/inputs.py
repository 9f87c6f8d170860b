"""Turning a batch into a model's keyword arguments, with nothing that pads it."""

import warnings
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch

from tarfold.loader.batch.specs import ColumnSpec
from tarfold.loader.batch.task import Batch
from tarfold.loader.devices import Batches, Transfer
from tarfold.loader.devices.nested import with_parts
from tarfold.loader.huggingface.packing import ATTENTION, IDS, POSITIONS, Packing, sequence_starts
from tarfold.loader.huggingface.padding import cut_alike, with_lengths
from tarfold.shards.format.features import DATASET, INDEX, LABEL, MASK, RECORD, STEP

#: The label that transformers' losses pass over.
IGNORED = -100
LABELS = "labels"
_OWN = frozenset({LABEL, INDEX, MASK, DATASET, RECORD, STEP})


class Inputs(dict[str, Any]):
    """A model's arguments, for a batch's real samples."""

    #: How many those are. With none, all rows stay, since every rank must take each step.
    #: The Trainer's own copies have None.
    real: int | None = None
    #: Makes the ranks' mean losses average to the mean over their real samples.
    weight: torch.Tensor | None = None


@dataclass(frozen=True)
class AsInputs(Transfer):
    """Makes the inputs in the loader's threads, and then sends them to the device."""

    #: The keys to keep, or None for all but tarfold's own.
    keys: Collection[str] | None
    #: The model's parameters.
    takes: Collection[str]
    then: Transfer | None
    packing: Packing | None = None
    #: The lists that the loader pads, and that a transform may have made `input_ids` of.
    padded: Collection[ColumnSpec] = ()
    #: Whether the batch's `labels` are the stored label, and `__label__` is an own one.
    replaces_labels: bool = False

    @property
    def has_device(self) -> bool:
        return self.then is not None and self.then.has_device

    def __call__(self, batch: Batch) -> Batch:
        if self.replaces_labels and LABEL in batch:
            batch = {key: entry for key, entry in batch.items() if key != LABELS}
        batch = cut_alike(with_lengths(batch, self.padded, self.takes))
        mask, batch = batch[MASK], _with_labels(batch, self.packing)
        apart = self.packing and self.packing.kept_apart(batch)
        batch = apart or _with_attention_mask(batch, self.takes)
        keys = set(batch) - _OWN if self.keys is None else self.keys
        inputs = {key: value for key, value in batch.items() if key in keys}
        if 0 < (real := int(mask.sum())) < len(mask):
            inputs = _real_rows(inputs, mask)
        if self.packing and apart:
            inputs |= self.packing.options(inputs[POSITIONS])
        return {**(self.then(inputs) if self.then else inputs), MASK: real}

    def deliver(self, batches: Batches) -> Batches:
        with closing(self.then.deliver(batches) if self.then else batches) as arrived:
            for batch in arrived:
                inputs = Inputs(batch)
                inputs.real = inputs.pop(MASK)
                yield inputs


def _with_labels(batch: Batch, packing: Packing | None) -> Batch:
    """Add the labels, and hide from the loss those that are padding or follow from nothing."""
    labels = batch.get(LABELS)
    is_text = isinstance(labels, list) and all(
        isinstance(one, str | bytes | None) for one in labels
    )
    if LABEL in batch and (labels is None or is_text):
        label = batch[LABEL]
        labels = label if label.is_floating_point() else label.where(label >= 0, IGNORED)
        if labels.isnan().any():
            warnings.warn("some samples have no label, so their loss is NaN", stacklevel=2)
        return batch | {LABELS: labels}
    if not isinstance(labels, torch.Tensor):
        return batch
    labels = _without_absent(labels, batch)
    if labels.is_floating_point():
        return batch
    batch = batch | {LABELS: labels}
    counts, ids = _filled(batch, LABELS), batch.get(IDS)
    if isinstance(ids, torch.Tensor) and labels.shape == ids.shape:
        if counts is None and packing and packing.name:  # all of a row's features end together
            counts = _filled(batch, LABELS, packing.name)
        if _are_the_tokens(labels, ids, counts):
            if packing and (positions := packing.positions(batch)) is not None:
                counts = ~sequence_starts(positions)
            elif counts is None:
                counts = _filled(batch, IDS)
    return batch if counts is None else batch | {LABELS: labels.long().where(counts, IGNORED)}


def _without_absent(labels: torch.Tensor, batch: Batch) -> torch.Tensor:
    """Hide the zeros that stand for absent labels. No loss passes over floats, so those warn."""
    present = batch.get(f"{LABELS}.present")
    if present is None or present.shape != labels.shape[:1] or (present | ~batch[MASK]).all():
        return labels
    if not labels.is_floating_point():
        return labels.long().where(present.view(-1, *[1] * (labels.ndim - 1)), IGNORED)
    warnings.warn(
        "some samples lack labels, and count in the loss with zeros; to leave them out, "
        "ds.select(ds.table('labels.present')[0])",
        stacklevel=2,
    )
    return labels


def _are_the_tokens(labels: torch.Tensor, ids: torch.Tensor, filled: torch.Tensor | None) -> bool:
    """Say whether they are a language model's labels: its tokens, of which some may be hidden."""
    is_alike = (labels.long() == ids.long()) | (labels.long() == IGNORED)
    return bool((is_alike if filled is None else is_alike | ~filled).all())


def _with_attention_mask(batch: Batch, takes: Collection[str]) -> Batch:
    if ATTENTION not in takes or ATTENTION in batch or (filled := _filled(batch, IDS)) is None:
        return batch
    return batch | {ATTENTION: filled.long()}


def _filled(batch: Batch, key: str, like: str | None = None) -> torch.Tensor | None:
    """Return where a padded list has values, by its own lengths or those of one that it is like."""
    lists, lengths = batch.get(key), batch.get(f"{like or key}.length")
    if not isinstance(lists, torch.Tensor) or lists.ndim != 2 or lengths is None:
        return None
    filled: torch.Tensor = torch.arange(lists.shape[1]) < lengths[:, None]
    return filled


def _real_rows(inputs: Batch, mask: torch.Tensor) -> Batch:
    """Keep the real samples in each tensor and list that has an entry for each sample."""
    rows = mask.nonzero()[:, 0].tolist()

    def kept(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value[rows] if value.shape[:1] == mask.shape else value
        if isinstance(value, list) and len(value) == len(mask):
            return [value[row] for row in rows]
        return with_parts(value, kept)

    real: Batch = kept(inputs)
    if real is inputs:
        warnings.warn(
            f"padding and masked samples count, since none of {', '.join(inputs)} has a row for "
            "each sample. Keep the batch's first axis in batch_transform",
            stacklevel=2,
        )
    return real
