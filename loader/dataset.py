"""`Dataset`: a converted dataset, or a view of one."""

import copy
import operator
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tarfold.loader.caching.store import Cache, cached
from tarfold.loader.decode import Decoder, Span
from tarfold.loader.fetch import Reader
from tarfold.loader.framing import Framing
from tarfold.loader.labels import Labeller
from tarfold.loader.order import Tape
from tarfold.loader.ranks import find_ranks, given_ranks, require_own_thread
from tarfold.loader.table import read_table
from tarfold.loader.view import Blend, Rows, View
from tarfold.shards.errors import UsageError, needs_extra, whole_number
from tarfold.shards.join import Joined, join
from tarfold.shards.manifest import TRAIN_ONLY, UNLABELLED, read_manifest
from tarfold.shards.page import notebook_view
from tarfold.shards.places import Path, open_store
from tarfold.shards.schema import INDEX, LABEL, Feature

if TYPE_CHECKING:
    from tarfold.loader.pipeline import Pipeline


class Dataset:
    """The output of `tarfold convert`, in a folder or at a URL. Opening reads the manifest.

    >>> ds = Dataset("gs://bucket/flowers")
    >>> train, val = ds.split(fold=0)
    >>> val[7]["image"].shape
    (512, 512, 3)

    Args:
        url: A list joins the parts of a dataset, or datasets whose features and classes agree.
        decode: With False, images and sounds stay their source bytes.
        cache: "memory", a folder, or a `Cache` with budgets.
        storage_options: For obstore's store, such as `{"credential_provider": ...}`.
    """

    def __init__(
        self,
        url: Path | Sequence[Path],
        decode: bool = True,
        cache: Cache | Path | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        source = _open(url, storage_options)
        if cache is not None:
            source = replace(source, store=cached(source.store, source.manifest, cache))
        self._reader = Reader(source)
        self._decode = bool(decode)
        edges = self._reader.edges
        self._view = View(np.arange(len(edges) - 1), edges[:-1], edges)

    @property
    def num_folds(self) -> int:
        return self._reader.manifest.num_folds

    @property
    def classes(self) -> list[int | str]:
        """The label's values, at the positions that `__label__` gives. Empty without a label."""
        return list(self._reader.manifest.classes)

    @property
    def features(self) -> dict[str, Feature]:
        """By name, what each feature holds: its `content`, `dtype`, `shape`, `length` and so on."""
        return {feature.name: feature for feature in self._reader.manifest.features}

    def __len__(self) -> int:
        return len(self._view)

    def __repr__(self) -> str:
        return (
            f"<Dataset of {len(self):,} samples in {self._reader.store.url('')}: {self.features}>"
        )

    def _repr_html_(self) -> str:
        return notebook_view(self._reader.manifest, self._reader.store.url(""), len(self))

    def __getitem__(self, position: int) -> dict[str, Any]:
        """One sample by its features' names, with `__index__` and, given a label, `__label__`."""
        try:
            position = operator.index(position)
        except TypeError:
            raise TypeError(
                f"ds[i] takes one position, not {position!r}: see ds.select() and ds.table()"
            ) from None
        if not -len(self) <= position < len(self):
            raise IndexError(f"there is no position {position} among {len(self):,} samples")
        features, decoder = self._choose(None), self._decoder
        rows = self._view.rows(np.array([position % len(self)]))
        raw = self._reader.fetch(rows, features, decoded=decoder.caches)
        values = {feature.name: decoder.values(feature, Span(raw, 0, 1))[0] for feature in features}
        sample = {name: value for name, value in values.items() if value is not None}
        if INDEX not in values:
            sample[INDEX] = int(raw.rows[0])
        if LABEL not in values and (labeller := Labeller.of(self._reader.manifest)):
            sample[LABEL] = labeller.samples(raw, 0, 1)[0]
        return sample

    def split(self, fold: int, train_only: bool = True) -> tuple["Dataset", "Dataset"]:
        """(train, validation): all other folds, and this one. Unlabelled samples are in neither.

        With `train_only`, train also has the outside data, less what shares its content, id or
        group with a sample of this fold.
        """
        if self.num_folds == 1:
            raise UsageError(
                "a dataset of one fold cannot be split",
                fix="use it whole, or convert it with --folds 5",
            )
        held_out = self.folds([fold])
        others = set(range(self.num_folds)) - {fold} | ({TRAIN_ONLY} if train_only else set())
        barred = [
            start + row
            for start, shard in zip(self._reader.edges, self._reader.manifest.shards, strict=False)
            for row in dict(shard.barred).get(fold, ())
        ]
        return self._with(self._in(others)._view.without(np.array(barred, np.int64))), held_out

    def folds(self, folds: Iterable[int]) -> "Dataset":
        """The samples of these folds."""
        numbers = folds if isinstance(folds, Iterable) else [folds]
        return self._in({whole_number("fold", n, 0, self.num_folds - 1) for n in numbers})

    def unlabelled(self) -> "Dataset":
        """The samples that have no label, such as those of test files. They are in no fold."""
        return self._in({UNLABELLED})

    def select(self, which: Any) -> "Dataset":
        """The samples at these positions of this view, in this order, or where a mask is true.

        >>> ds.select(ds.table()["age"].to_numpy() >= 18)
        """
        return self._with(self._view.select(which))

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        """A row per sample: `__index__`, `__fold__`, `__label__`, `__source__` and small features.

        It reads no shard. The fold is -1 for unlabelled samples, and -2 for train-only ones.
        """
        return read_table(self._reader, self._view, columns)

    def webdataset(
        self,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> "Pipeline":
        """This rank's samples, undecoded, as a `webdataset` pipeline with `set_epoch(n)`.

        >>> ds.webdataset(shuffle=True).decode("rgb8").to_tuple("image.jpg", "__label__")

        Every rank gets the same count: shuffled, a few samples sit out; unshuffled, a few are
        repeated with `__mask__` false.
        """
        with needs_extra("torch"):
            from tarfold.loader.pipeline import Pipeline, Samples
        ranks = given_ranks(rank, world_size)
        if ranks is None:
            require_own_thread()
        tape = self._tape(whole_number("seed", seed, 0))
        view = self._for_order(shuffle)
        return Pipeline(Samples(self._reader, view, tape, shuffle, ranks or find_ranks()))

    @cached_property
    def _decoder(self) -> Decoder:
        """For `ds[i]`."""
        return Decoder.of(self._reader, self._choose(None), self._decode, Framing(), len(self))

    def _in(self, folds: set[int]) -> "Dataset":
        shards = enumerate(self._reader.manifest.shards)
        return self._with(self._view.only([n for n, shard in shards if shard.fold in folds]))

    def _with(self, view: View) -> "Dataset":
        other = copy.copy(self)
        other._view = view
        return other

    def _for_order(self, shuffle: bool) -> Rows:
        outside = self._in({TRAIN_ONLY})._view
        if not shuffle or not len(outside):
            return self._view
        return Blend(self._in({UNLABELLED, *range(self.num_folds)})._view, outside)

    def _tape(self, seed: int) -> Tape:
        shards = [self._reader.manifest.shards[n] for n in np.unique(self._view.shards)]
        size, samples = sum(s.tar.size for s in shards), sum(s.samples for s in shards)
        return Tape(len(self), size // samples if samples else 1, seed)

    def _choose(self, names: Sequence[str] | None) -> list[Feature]:
        """The features to load. One that has no value anywhere is left out."""
        features = self._reader.manifest.features
        if names is not None:
            names = [names] if isinstance(names, str) else list(names)
            known = {name for feature in features for name in (feature.name, feature.key)}
            for name in names:
                if name not in known | {LABEL, INDEX}:
                    raise UsageError(f"no feature named {name!r}", found=", ".join(self.features))
            features = tuple(f for f in features if f.name in names or f.key in names)
        return [feature for feature in features if feature.present]


def _open(url: Path | Sequence[Path], options: Mapping[str, Any] | None) -> Joined:
    if not isinstance(url, list | tuple):
        store = open_store(url, options)  # type: ignore[arg-type]
        manifest = read_manifest(store)
        return Joined(store, manifest, [0] * len(manifest.shards))
    if not url:
        raise UsageError("the list of datasets is empty")
    stores = [open_store(one, options) for one in url]
    with ThreadPoolExecutor(stores[0].concurrency) as pool:
        return join(stores, list(pool.map(read_manifest, stores)))
