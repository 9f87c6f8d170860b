"""`Dataset`, a converted dataset or a view of one; and `mix`, which draws on several."""

import copy
import html
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tarfold.loader.fetch.cache.cached import Cache, cached
from tarfold.loader.fetch.own import LABEL_COLUMN, ViewReader
from tarfold.loader.order.ranks import find_ranks, given_ranks, require_own_thread
from tarfold.loader.order.rows import RowRuns
from tarfold.loader.views.by_id import ById
from tarfold.loader.views.columns import renamed, with_columns
from tarfold.loader.views.mix import Mix
from tarfold.loader.views.packed import PackedView
from tarfold.loader.views.pitfalls import warn_of_leaks
from tarfold.loader.views.samples import SampleView
from tarfold.loader.views.selection import Selection
from tarfold.loader.views.view import SingleView, View
from tarfold.loader.views.windows import WindowView
from tarfold.loader.views.windows.offsets import Edge
from tarfold.shards.arguments import (
    WrongTypeError,
    by_name,
    refuse_option,
    several,
    switch,
    text,
    whole_number,
    wrong,
)
from tarfold.shards.errors import UsageError, needs_extra, some
from tarfold.shards.format import TRAIN_ONLY, UNLABELLED, holdout_fold
from tarfold.shards.format.concat import Joined, join
from tarfold.shards.format.features import Feature
from tarfold.shards.format.manifest import read_manifest
from tarfold.shards.format.roots import Moved, relocated, with_roots
from tarfold.shards.html import notebook_view
from tarfold.shards.reading.reader import Reader
from tarfold.shards.storage.places import Path, open_store

if TYPE_CHECKING:
    from tarfold.loader.webdataset import Pipeline


_MOST_VIEWS = 1024


class _PositionError(UsageError, IndexError):
    """Also ends a `for` loop over a dataset."""


class Dataset:
    """A converted or indexed dataset, in a folder or at a URL. Opening reads the manifest.

    >>> ds = Dataset("gs://bucket/flowers")
    >>> train, val = ds.split(fold=0)
    >>> val[7]["image"].shape
    (512, 512, 3)

    Args:
        url: A list joins the parts of a dataset, or datasets whose features and classes agree.
        decode: With False, images and sounds stay their source bytes.
        cache: "memory", a folder, or a `Cache` with budgets.
        storage_options: For obstore's store, such as `{"credential_provider": ...}`.
        source: For what `tarfold index` made: the folder of its sources, if they have moved.
    """

    def __init__(
        self,
        url: Path | Sequence[Path],
        decode: bool = True,
        cache: Cache | Path | None = None,
        storage_options: Mapping[str, Any] | None = None,
        source: Path | Sequence[Path] | None = None,
    ) -> None:
        options = by_name("storage_options", storage_options, "{'skip_signature': True}")
        found = _open(url, options, source)
        if cache is not None:
            found = replace(found, store=cached(found.store, found.manifest, cache))
        reader = ViewReader.of(Reader(found))
        whole = Selection(reader, RowRuns.whole(reader.edges), switch("decode", decode))
        self._view: SingleView = SampleView(whole)

    def __setattr__(self, name: str, value: object) -> None:
        refuse_option(
            self, name, ("url", "decode", "cache", "storage_options"), "Dataset", ["source"]
        )
        refuse_option(self, name, ("transform",), "Loader")
        super().__setattr__(name, value)

    @property
    def num_folds(self) -> int:
        return self._view.records.manifest.num_folds

    @property
    def classes(self) -> list[int | str]:
        """The label's values, at the positions that `__label__` gives. Empty without a label."""
        return list(self._view.classes)

    @property
    def holdouts(self) -> list[str]:
        """The names of the given splits."""
        return list(self._view.records.manifest.holdouts)

    @property
    def features(self) -> dict[str, Feature]:
        """By name, what each feature holds: its `content`, `dtype`, `shape`, `length` and so on."""
        return {feature.name: feature for feature in self._view.features}

    def __len__(self) -> int:
        return len(self._view)

    def __repr__(self) -> str:
        place = self._selection.reader.store.url("")
        return f"<Dataset of {len(self):,} samples in {place}: {self.features}>"

    def _repr_html_(self) -> str:
        reader = self._selection.reader
        manifest = reader.stored.manifest if LABEL_COLUMN in reader.columns else reader.manifest
        return notebook_view(manifest, reader.store.url(""), len(self))

    def __getitem__(self, position: int) -> dict[str, Any]:
        """One sample by its features' names, with `__index__` and, given a label, `__label__`."""
        try:
            position = operator.index(position)
        except TypeError:
            raise WrongTypeError(
                f"ds[i] takes one position, not {position!r}: see ds.select() and ds.table()"
            ) from None
        if not -len(self) <= position < len(self):
            raise _PositionError(f"there is no position {position} among {len(self):,} samples")
        return self._view.sample(position % len(self))

    def split(self, fold: int, train_only: bool = True) -> tuple["Dataset", "Dataset"]:
        """Return (train, validation): the other folds and this one. Neither has the unlabelled.

        With `train_only`, train also has the outside data, less what shares its content, id or
        group with a sample of this fold.
        """
        if self.num_folds == 1:
            raise UsageError(
                "a dataset of one fold cannot be split",
                fix="use it whole, or convert it with --folds 5",
            )
        fold, reader = whole_number("fold", fold, 0, self.num_folds - 1), self._view.records.reader
        others = set(range(self.num_folds)) - {fold}
        if switch("train_only", train_only):
            others.add(TRAIN_ONLY)
        shards = zip(reader.edges, reader.manifest.shards, strict=False)
        excluded = [start + row for start, one in shards for row in dict(one.barred).get(fold, ())]
        train = self._view.records.in_folds(others).without(np.array(excluded, np.int64))
        held_out = self._view.records.in_folds({fold})
        warn_of_leaks(held_out, train)
        return self._with(train), self._with(held_out)

    def folds(self, folds: Iterable[int]) -> "Dataset":
        """Return the samples of these folds."""
        numbers = several("folds", folds, Integral, "a fold's number")
        chosen = {whole_number("fold", number, 0, self.num_folds - 1) for number in numbers}
        own = self._view.records.in_folds(chosen)
        others = self._view.records.in_folds(set(range(self.num_folds)) - chosen)
        warn_of_leaks(own, others)
        return self._with(own)

    def unlabelled(self) -> "Dataset":
        """Return the samples with no label, such as those of test files. They are in no fold."""
        return self._with(self._view.records.in_folds({UNLABELLED}))

    def holdout(self, name: str) -> "Dataset":
        """Return a given split, such as "test". It is in no fold, and never in a training view."""
        if text("name", name) not in self.holdouts:
            raise UsageError(
                f"there is no holdout {name!r}",
                found=some(self.holdouts, 12) or "none",
                fix="convert the data with --holdout NAME=SRC; or if a later round has ended it, "
                "take it from the earlier round's dataset",
            )
        return self._with(self._view.records.in_folds({holdout_fold(self.holdouts.index(name))}))

    def select(self, which: Any) -> "Dataset":
        """Return the samples at these positions, in this order, or where a mask is true.

        >>> ds.select(ds.table()["age"].to_numpy() >= 18)
        """
        if str(getattr(which, "dtype", "")).startswith("bool"):
            which = ById(self._view).lined_up("the mask", which)
        return self._viewing(self._view.select(which))

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Tabulate `__index__`, `__fold__`, `__label__`, `__source__` and the small features.

        The fold is -1 for unlabelled samples, -2 for train-only ones, and
        from -3 down for holdouts. On request, `NAME.present` says which samples have a feature,
        `NAME.length` how long a list or sound is, and `NAME.rate` a sound's rate. Any large
        feature of numbers or text comes by its name too.
        """
        return self._view.table(columns)

    def with_columns(self, columns: Mapping[str, Any]) -> "Dataset":
        """Return a view with these features added or replaced. They are copied into memory.

        >>> train = train.with_columns({"__label__": soft_labels, "site": codes})

        Each has an entry for each of this view's samples, in its order: as an array, a list of
        numbers, arrays or texts, or a column of pandas or Arrow. None is absent. A pandas index
        of the samples' ids gives the order.
        """
        given = by_name("columns", _required("columns", columns), "{'site': codes}")
        by_id = ById(self._view)
        given = {name: by_id.lined_up(repr(name), one) for name, one in given.items()}
        return self._viewing(self._view.edited(partial(with_columns, values=given)))

    def rename(self, names: Mapping[str, str]) -> "Dataset":
        """Return a view whose features have other names, given as {old: new}."""
        given = by_name("names", _required("names", names), "{'old': 'new'}")
        return self._viewing(self._view.edited(partial(renamed, names=given)))

    def packed(
        self, name: str | Sequence[str], length: int, fill: Mapping[str, float] | None = None
    ) -> "Dataset":
        """Return a view whose samples are rows of `length` values, filled with whole sequences.

        >>> Loader(train.packed("tokens", 2048), 8, shuffle=True)

        Beside `NAME`, a row has `NAME.segment`, which numbers its sequences from 1 and is 0 on the
        padding, and `NAME.position`, which counts from 0 in each. A longer sequence is split.

        Args:
            name: A list of names packs features of equal lengths alike. Those keys go by the first.
            fill: By name, what a feature has on the padding in place of 0, such as -100 for labels.
        """
        return dataset_of(PackedView.of(self._selection, name, length, fill))

    def windows(
        self, offsets: Mapping[str, int | Sequence[int]], edge: Edge = "repeat", stride: int = 1
    ) -> "Dataset":
        """Return a view with a sample for each step of each record. Only what it takes is read.

        >>> steps = train.windows({"steps/image": [-1, 0], "steps/action": range(16)})

        A step is a place on the first axis of the named features. Beside them, a window has its
        record's label and small values, `__record__` and `__step__`.

        Args:
            offsets: By feature, the steps to take, counted from the window's own. A list or a
                range gives the values an axis, and `NAME.valid` says which of those steps exist.
            edge: Beyond a record's ends, "repeat" its nearest step, give "zero"s, or "drop" such
                windows.
            stride: A window begins at every so many steps.
        """
        return dataset_of(WindowView.of(self._selection, offsets, edge, stride))

    def webdataset(
        self,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> "Pipeline":
        """Stream this rank's samples, undecoded, as a `webdataset` pipeline with `set_epoch`.

        >>> ds.webdataset(shuffle=True).decode("rgb8").to_tuple("image.jpg", "__label__")

        Every rank gets the same count: shuffled, a few samples sit out; unshuffled, a few are
        repeated with `__mask__` false.
        """
        with needs_extra("torch"):
            from tarfold.loader.webdataset import Pipeline, RankSamples
        ranks = given_ranks(rank, world_size)
        if ranks is None:
            require_own_thread()
        if self._selection.reader.is_changed:
            what = "a webdataset pipeline has the stored files, without own columns or other names"
            raise UsageError(what, fix="a Loader, or the view before with_columns() or rename()")
        view = SampleView(self._selection)
        return Pipeline(RankSamples(view, shuffle, seed, ranks or find_ranks()))

    @property
    def _selection(self) -> Selection:
        """Its samples, which is an error unless they are stored ones."""
        return self._view.as_selection()

    def _with(self, records: Selection) -> "Dataset":
        return self._viewing(self._view.keeping(records))

    def _viewing(self, view: SingleView) -> "Dataset":
        other = copy.copy(self)
        other._view = view
        return other


class _OtherView(Dataset):
    """A `Dataset` whose samples are not the stored ones, such as packed rows."""

    def __init__(self, view: SingleView) -> None:
        self._view = view

    def __repr__(self) -> str:
        place = self._view.selection.reader.store.url("")
        return f"<Dataset of {len(self):,} {self._view.noun} in {place}>"

    def _repr_html_(self) -> str:
        return html.escape(repr(self))


def mix(views: Sequence[Dataset], weights: Sequence[float] | None = None) -> Mix:
    """Mix datasets or views for a `Loader`, so that every batch has each in proportion.

    >>> Loader(mix([books, web], [1, 3]), 64, shuffle=True, steps=1000)

    Each view runs through epochs of its own, and `batch["__dataset__"]` has a sample's position in
    `views`. The weights are by default the views' lengths.
    """
    is_list = isinstance(views, list | tuple) and 0 < len(views) <= _MOST_VIEWS
    if not (is_list and all(isinstance(view, Dataset) for view in views)):
        raise wrong("views", f"a list of 1 to {_MOST_VIEWS:,} Datasets", views)
    return Mix.of([ds._view for ds in views], weights)


def dataset_of(view: SingleView) -> Dataset:
    """Wrap a view, so that users can index it, mix it and load it."""
    return _OtherView(view)


def view_of(data: Dataset | Mix) -> View:
    """Return what a loader reads of a dataset or a mix."""
    return data._view if isinstance(data, Dataset) else data


def selection_of(ds: Dataset) -> Selection:
    """Return a dataset's stored samples, for the other parts of tarfold."""
    return ds._selection


def _required(name: str, value: Any) -> Any:
    if value is None:
        raise wrong(name, "a dict", value)
    return value


def _open(url: Path | Sequence[Path], options: Mapping[str, Any] | None, source: Moved) -> Joined:
    urls = url if (is_list := isinstance(url, list | tuple)) else [url]
    if not urls:
        raise UsageError("the list of datasets is empty")
    folders = [open_store(one, options) for one in urls]  # type: ignore[arg-type]
    read = folders[0].map if is_list else map
    manifests = relocated(list(read(read_manifest, folders)), source)
    stores = [with_roots(*pair, options) for pair in zip(folders, manifests, strict=True)]
    if is_list:
        return join(stores, manifests)
    return Joined.alone(stores[0], manifests[0])
