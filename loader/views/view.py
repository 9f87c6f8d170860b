"""`View`: all that a loader asks of what it reads.

A view has samples at the positions 0, 1, 2 and so on. The order chooses positions. The view says
which pieces of stored samples those are made of, and which makers turn the pieces into a batch.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from tarfold.loader.batch.makers.maker import Maker, sample_dicts
from tarfold.loader.batch.makers.stored import stored_makers
from tarfold.loader.batch.options import BatchInputs, BatchOptions
from tarfold.loader.batch.task import FetchedPieces
from tarfold.loader.decode.boxes import BoxReader
from tarfold.loader.decode.decoder import Decoder
from tarfold.loader.decode.sounds import SoundOptions
from tarfold.loader.fetch.own import LABEL_COLUMN
from tarfold.loader.fetch.pieces import Pieces
from tarfold.loader.order.spread import SpreadTape
from tarfold.loader.order.tape import Tape
from tarfold.loader.prefetch.threads import Threads
from tarfold.loader.views.pitfalls import gap_warnings
from tarfold.loader.views.selection import Selection
from tarfold.shards.arguments import whole_number
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import UsageError, some
from tarfold.shards.format.features import Feature
from tarfold.shards.reading.members import INLINE

#: The `origin` of a view whose `__index__` numbers nothing that is stored.
NO_SAMPLES = "no samples"


class View(ABC):
    """Samples for a loader. Nothing that fetches, decodes or batches asks which kind it has."""

    @property
    def own_keys(self) -> tuple[str, ...]:
        """The keys that it adds to a batch, and that a stored feature may have too."""
        return ()

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def digest(self) -> str:
        """Tells it from other views of the same data, so that a state resumes only on its own."""

    @property
    @abstractmethod
    def components(self) -> Sequence["SingleView"]:
        """The views that it draws on, each of one dataset. Only a mix has more than itself."""

    @property
    def shares(self) -> tuple[float, ...] | None:
        """Each component's share of every batch, if they run through epochs of their own."""
        return None

    @abstractmethod
    def pieces(self, positions: Ints) -> list[Pieces]:
        """Say what the samples at these positions are made of, for each component that has any."""

    @abstractmethod
    def makers(self, inputs: BatchInputs) -> list[Maker]:
        """Return the makers of a batch's keys, in the order in which they are to run.

        One must be an `IndexMaker`. Refuse the options that this view cannot honour.
        """

    @abstractmethod
    def lengths(self, key: str, sounds: SoundOptions) -> Ints:
        """Return the length of a feature in every sample, for sorting and padding steps."""

    @abstractmethod
    def for_shuffling(self) -> "View":
        """Return the same samples, in the order that a shuffle should start from."""

    def offered(self, names: Sequence[str] | None) -> list[Sequence[Feature]]:
        """Return for each component the features of which a loader may choose these `names`."""
        return [view.features for view in self.components]

    def merged(self, chosen: list[list[Feature]], resamples: bool) -> list[Feature]:
        """Describe the features that are chosen of each component as one list, if they agree."""
        return chosen[0]

    def inputs(self, options: BatchOptions) -> BatchInputs:
        """Check a loader's options against the features, and make each component's decoder."""
        offered = self.offered(options.names)
        chosen = [options.chosen(own, self.own_keys) for own in offered]
        features = self.merged(chosen, resamples=options.sounds.rate is not None)
        channels = {one.key: one.item_shape[1] for one in features if one.content == "audio"}
        if options.sounds.is_on and not (channels and self.components[0].selection.decodes):
            raise UsageError(
                "clip and sample_rate need a sound that is loaded and decoded",
                found=_described(features),
                fix="for Ogg or MP3 bytes, or --tfds's Audio with a sample_rate, convert "
                "with --feature NAME=audio",
            )
        pictures = [one for one in features if one.content == "image"]
        pictures = pictures if self.components[0].selection.decodes else []
        if not pictures and (options.framing.recipe or options.affines(features)):
            what = "augment and NAME.affine need an image that is loaded and decoded"
            fix = "for an array, convert with --feature NAME=image"
            raise UsageError(what, found=_described(features), fix=fix)
        for picture in pictures:
            options.framing.check(picture, has_boxes=options.boxes is not None)
        sounds = replace(options.sounds, channels=channels)
        decoders, box_readers = [], list[BoxReader]()
        for view, own, fetched in zip(self.components, offered, chosen, strict=True):
            if options.boxes:
                by_name = {one.name: one for one in own if one.present}
                box_readers.append(BoxReader.of(options.boxes, by_name))
                fetched = [*fetched, *box_readers[-1].features]
            decoders.append(view.selection.decoder(fetched, options.framing, sounds))
        inputs = BatchInputs(options, features, decoders, box_readers)
        if options.boxes and not inputs.boxed_image:
            raise UsageError(
                "boxes need an image to follow: one for each sample, loaded and decoded",
                found=_described(features),
            )
        return inputs


@dataclass(frozen=True)
class SingleView(View):
    """A view of one dataset. A new kind needs `noun`, `__len__`, `digest` and `pieces`.

    The default makers serve samples that are one whole piece each. What needs more is refused.
    """

    #: The stored samples that it is made from.
    selection: Selection

    #: What messages call its samples, such as "packed rows".
    noun: ClassVar[str]
    #: Whether `__index__` is a stored sample's row, as `Predictions` needs.
    indexes_samples: ClassVar[bool] = True

    @property
    def components(self) -> Sequence["SingleView"]:
        return [self]

    @property
    def kind(self) -> str:
        """Describes its samples. The components of a mix must all give the same words."""
        return self.noun

    @property
    def origin(self) -> str:
        """Tells `Predictions` what its batches hold."""
        return self.selection.reader.fingerprint if self.indexes_samples else NO_SAMPLES

    @property
    def has_own_label(self) -> bool:
        """Whether `with_columns` has given it its label, which the data's hash then lacks."""
        return LABEL_COLUMN in self.selection.reader.columns

    @property
    def features(self) -> Sequence[Feature]:
        """The stored features that a loader may choose from."""
        return self.selection.manifest.features

    @property
    def classes(self) -> Sequence[int | str]:
        return self.selection.manifest.named_classes

    @property
    def mean_bytes(self) -> Fraction:
        """How much is read for a sample, on average."""
        return self.selection.mean_bytes

    def for_shuffling(self) -> "SingleView":
        return self

    def makers(self, inputs: BatchInputs) -> list[Maker]:
        return stored_makers(inputs)

    def lengths(self, key: str, sounds: SoundOptions) -> Ints:
        raise UsageError(f"bucket, or a Pad with a list, cannot go with {self.noun}")

    def labels(self) -> pa.ChunkedArray:
        """Return every sample's label, for `balance`."""
        raise UsageError(f"balance cannot go with {self.noun}")

    def is_sorted_by_label(self, tape: Tape) -> bool:
        """Say whether samples that this tape keeps together mostly have one label."""
        return False

    def select(self, which: Any) -> "SingleView":
        """Return some of its samples, as `Dataset.select` does."""
        raise self.refusal()

    def table(self, columns: Sequence[str] | None) -> pa.Table:
        """Tabulate its samples, as `Dataset.table` does."""
        raise self.refusal()

    def edited(self, edit: Callable[[Selection], Selection]) -> "SingleView":
        """Return the view with own columns or other names, which `edit` gives its samples."""
        raise self.refusal()

    def as_selection(self) -> Selection:
        """Return its samples as stored ones, for other views and for predictions."""
        raise self.refusal()

    @property
    def records(self) -> Selection:
        """The stored samples by which its own go into folds."""
        return self.as_selection()

    def drawn_on(self) -> Selection:
        """Return the stored samples that any of its own is made from."""
        return self.selection

    def keeping(self, records: Selection) -> "SingleView":
        """Return the samples of some of its `records`."""
        raise self.refusal()

    def refusal(self) -> UsageError:
        """Make the error for what only stored samples can do."""
        what = f"a view of {self.noun} has no folds, table or samples of its own"
        return UsageError(what, fix="do this to the view that it was made from")

    def pitfalls(self, decoder: Decoder) -> Iterator[str]:
        """Yield a warning for each thing that would spoil a training on what is decoded."""
        yield from gap_warnings(self.selection, list(decoder.features.values()))

    def tape(self, seed: int, order: int | None = None) -> Tape:
        """Return the seeded order of all epochs: this one, or else the one that suits the data."""
        facts = len(self), max(int(self.mean_bytes), 1), whole_number("seed", seed, 0)
        if (order or self.selection.manifest.order) == 1:
            return Tape(*facts)
        return SpreadTape(*facts, is_compressed=any(one.restarts for one in self.selection.shards))

    def sample(self, position: int) -> dict[str, Any]:
        """Load one sample, as a transform would see it."""
        inputs, makers = self._for_one_sample
        (pieces,) = self.pieces(np.array([position]))
        fetched = FetchedPieces.fetch(inputs.decoders, pieces, INLINE)
        part = fetched.part(range(1), None, False, Threads())
        assert part is not None
        return sample_dicts(maker.values(part) for maker in makers)[0]

    @cached_property
    def _for_one_sample(self) -> tuple[BatchInputs, list[Maker]]:
        inputs = self.inputs(BatchOptions(by_sample=True))
        return inputs, self.makers(inputs)


def _described(features: Sequence[Feature]) -> str:
    return some([f"{one.key} ({one.describe()})" for one in features], 8)
