"""Finding rows in the indexes: in whole ones, which are kept, or in the pages that hold them."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints, edges_of, sums_between
from tarfold.shards.arrow import in_one_piece
from tarfold.shards.errors import DataError
from tarfold.shards.format.index import RECORD_MEMBER, ShardIndex, read_index
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.format.pages import Directory, parse_pages
from tarfold.shards.format.shard import Shard
from tarfold.shards.format.tar import NPY_HEADER
from tarfold.shards.machine import available_memory
from tarfold.shards.reading.members import MEMBER, Members, MemberSources, prefetch
from tarfold.shards.reading.misfits import require_features
from tarfold.shards.reading.ragged import Ragged, RaggedColumn, make_column, take_rows
from tarfold.shards.storage.store import Store

#: Stands for every member of a sample, whatever its feature, with all that its checksum covers.
ALL_MEMBERS = None
#: And this for a sample's TFRecord, from which its features' members are still to be parsed.
RECORDS = RECORD_MEMBER
MembersKey = str | int | None
#: Of the free memory. A host may have eight ranks, each with a few datasets.
_INDEX_SHARE = 1 / 32
#: The pages of so many files of steps are parsed at once. More would take much memory.
_FILES_OF_STEPS = 128


@dataclass(frozen=True)
class Lookup:
    """An index, or some of its pages, as columns from which any rows can be taken quickly."""

    #: These three are as in `RawSamples`, for all rows.
    numbers: dict[str, RaggedColumn]
    others: pa.Table
    stored: dict[MembersKey, RaggedColumn]
    #: The marks of all members, end to end.
    marks: NDArray[np.uint32]
    #: For each feature that has marks: where each of its members' begin in `marks`, or -1.
    first_marks: dict[str, RaggedColumn]

    @cached_property
    def nbytes(self) -> int:
        columns = [*self.numbers.values(), *self.stored.values(), *self.first_marks.values()]
        ragged = (one for one in columns if isinstance(one, Ragged))
        offsets = (one.first.nbytes + len(one.present) for one in ragged)
        items = sum(one.items.nbytes for one in columns)
        return int(self.others.nbytes + self.marks.nbytes + items + sum(offsets))


def make_lookup(index: ShardIndex, manifest: Manifest, by_feature: bool, url: str) -> Lookup:
    """Lay an index out. Its members are listed by their features, or else all together."""
    require_features(index, manifest, url)
    numeric = [field.name for field in index.values.schema if _is_numeric(field)]
    numbers = {name: _numbers(in_one_piece(index.values[name])) for name in numeric}
    stored: dict[MembersKey, RaggedColumn] = {}
    first_marks: dict[str, RaggedColumn] = {}
    if not by_feature:
        stored[ALL_MEMBERS] = _members(index, np.ones(len(index.size), bool), 0)
    elif manifest.roots:
        stored[RECORDS] = _members(index, index.feature == RECORD_MEMBER, 0)
    for number, feature in enumerate(manifest.features):
        if by_feature and feature.has_members:
            # A packed array's type and shape come from the schema, so its header is passed over.
            skip = index.head + (NPY_HEADER if feature.storage == "packed" else 0)
            stored[feature.name] = own = _members(index, is_own := index.feature == number, skip)
            if index.marks and ((first := index.marks.first[is_own]) >= 0).any():
                first_marks[feature.name] = replace(own, items=first)
    marks = index.marks.crcs if index.marks else np.empty(0, np.uint32)
    return Lookup(numbers, index.values.drop_columns(numeric), stored, marks, first_marks)


def _is_numeric(field: pa.Field) -> bool:
    kind = field.type.value_type if pa.types.is_list(field.type) else field.type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _numbers(column: pa.Array) -> RaggedColumn:
    present = column.is_valid().to_numpy(zero_copy_only=False)
    if not pa.types.is_list(column.type):
        return make_column(column.drop_null().to_numpy(), present, present)
    counts = column.value_lengths().fill_null(0).to_numpy()
    return make_column(column.flatten().to_numpy(), counts, present)


def _members(index: ShardIndex, is_wanted: Any, skip: int) -> RaggedColumn:
    """List the wanted members by sample. Their bytes begin `skip` after their checks do."""
    chosen = np.flatnonzero(is_wanted)
    table = np.zeros(len(chosen), MEMBER)
    table["skip"], table["size"] = skip, index.size[chosen] + (index.head - skip)
    for name in ("start", "length", "crc_before", "crc_after"):
        table[name] = getattr(index, name)[chosen]
    counts = sums_between(is_wanted, index.first)
    return make_column(table, counts, counts > 0)


class Located(NamedTuple):
    """Says that row i is number `at[i]` of `lookups[which[i]]`."""

    lookups: list[Lookup]
    which: Ints
    at: Ints

    def within(self, is_kept: list[bool]) -> tuple[NDArray[np.bool_], "Located"]:
        """Keep only some lookups. Returns a mask of the rows that lie in those, and these rows."""
        kept = np.array(is_kept, bool)
        rows: NDArray[np.bool_] = kept[self.which]
        which = (kept.cumsum() - 1)[self.which[rows]]
        return rows, Located(list(compress(self.lookups, is_kept)), which, self.at[rows])


class IndexReader:
    """Reads a dataset's indexes, from any thread.

    A shard's pages serve until as many rows have been read from pages as the dataset has. From then
    on whole indexes are the cheaper way, if they all fit in memory. With `by_step`, a shard's file
    of steps always serves, if it has one.

    No lock guards what is kept, since a fork could copy one while it is held. At worst two threads
    load the same index.
    """

    def __init__(self, store: Store, manifest: Manifest, by_step: bool = False) -> None:
        self._store, self._manifest = store, manifest
        self._budget, self._rows = available_memory() * _INDEX_SHARE, manifest.samples
        #: By the shard, and by whether they list its members by feature.
        self._whole: dict[tuple[int, bool], Lookup] = {}
        self._directories: dict[int, Directory] = {}
        #: The distinct schemas, so that directories with the same one share its bytes.
        self._schemas: dict[bytes, bytes] = {}
        self._has_pages = np.array([shard.pages is not None for shard in manifest.shards])
        self._has_steps = np.array([by_step and one.steps is not None for one in manifest.shards])
        pairs = zip(manifest.shards, self._has_steps, strict=True)
        self._page_files: list[Any] = [one.steps if is_so else one.pages for one, is_so in pairs]
        #: The rows that were read from pages, and the bytes of their lookups.
        self._paged_rows = self._paged_bytes = 0

    def find(
        self,
        shards: Ints,
        which: Ints,
        local: Ints,
        by_feature: bool,
        pool: Executor,
        wanted: Manifest,
    ) -> Located:
        """Look up row `local[i]` of shard `shards[which[i]]`.

        Of pages, only the features that are present in the `wanted` manifest are laid out.
        """
        is_paged = self._has_steps[shards] | (self._has_pages[shards] & self._prefers_pages())
        if not is_paged.any():
            return Located(self._load(shards.tolist(), by_feature, pool), which, local)
        lookups = self._load(shards[~is_paged].tolist(), by_feature, pool)
        found = Located(lookups, (np.cumsum(~is_paged) - 1)[which], local.copy())
        for group in self._alike(shards[is_paged].tolist(), pool):
            numbers = np.full(len(shards), -1)
            numbers[shards.searchsorted(group)] = np.arange(len(group))
            own = np.flatnonzero(numbers[which] >= 0) if len(group) < len(shards) else slice(None)
            lookup, found.at[own] = self._read_pages(
                group, numbers[which[own]], local[own], by_feature, pool, wanted
            )
            found.which[own] = len(lookups)
            lookups.append(lookup)
        return found

    def directories(self, shards: list[int], pool: Executor) -> list[Directory]:
        """Return the heads of these shards' pages. They are kept."""

        def read(shard: int) -> Directory:
            found = Directory.read(
                self._store, self._manifest.shards[shard], self._page_files[shard]
            )
            return found._replace(schema=self._schemas.setdefault(found.schema, found.schema))

        absent = [shard for shard in shards if shard not in self._directories]
        self._directories.update(zip(absent, pool.map(read, absent), strict=True))
        return [self._directories[shard] for shard in shards]

    def _prefers_pages(self) -> bool:
        if self._paged_rows < self._rows:
            return True
        return self._paged_bytes / self._paged_rows * self._rows > self._budget

    def _load(self, shards: list[int], by_feature: bool, pool: Executor) -> list[Lookup]:
        """Return whole indexes, from a cache that forgets the oldest."""

        def read(key: tuple[int, bool]) -> Lookup:
            shard = self._manifest.shards[key[0]]
            index = read_index(self._store, self._manifest, shard)
            return make_lookup(index, self._manifest, by_feature, self._store.url(shard.index.path))

        cached = {key: self._whole.get(key) for key in ((one, by_feature) for one in shards)}
        absent = [key for key, entry in cached.items() if entry is None]
        loaded = dict(zip(absent, pool.map(read, absent), strict=True))
        if loaded:
            self._whole.update(loaded)
            entries = self._whole.copy()
            excess = sum(lookup.nbytes for lookup in entries.values()) - self._budget
            for key, lookup in entries.items():
                if excess > 0 and key not in cached:
                    self._whole.pop(key, None)
                    excess -= lookup.nbytes
        return [lookup or loaded[key] for key, lookup in cached.items()]

    def _alike(self, shards: list[int], pool: Executor) -> Iterable[list[int]]:
        """Group shards whose pages can be parsed together."""
        groups, directories = defaultdict(list), self.directories(shards, pool)
        for at, (shard, one) in enumerate(zip(shards, directories, strict=True)):
            turn = at // _FILES_OF_STEPS if self._has_steps[shard] else None
            kind = self._manifest.shards[shard].kind
            groups[one.schema, one.is_compressed, kind, turn].append(shard)
        return groups.values()

    def _read_pages(
        self,
        shards: list[int],
        which: Ints,
        local: Ints,
        by_feature: bool,
        pool: Executor,
        wanted: Manifest,
    ) -> tuple[Lookup, Ints]:
        """Return the lookup of the pages that hold some rows, and each row's number in it."""
        directories = [self._directories[shard] for shard in shards]
        entries = [self._manifest.shards[shard] for shard in shards]
        owners, numbers, sizes, at = _pages_of(entries, directories, which, local)

        listed = take_rows([one.entries for one in directories], owners, numbers)
        table = np.zeros(len(numbers), MEMBER)
        table["start"] = take_rows([one.starts for one in directories], owners, numbers)
        table["length"] = table["size"] = listed["end"] - table["start"]
        table["source"], table["crc_after"] = owners, listed["crc"]
        sources = MemberSources.of(self._store, self._page_files, shards)
        data = Members(prefetch(sources, table, 0, pool), table).joined()

        url, size = self._store.url(self._page_files[shards[0]].path), int(listed["unpacked"].sum())
        rows_by_shard = np.bincount(owners, sizes, len(shards)).astype(int).tolist()
        shares = list(zip(entries, rows_by_shard, strict=True))
        try:
            index = parse_pages(data.data, size, directories[0].schema, wanted, shares, url)
            lookup = make_lookup(index, wanted, by_feature, url)
        except DataError:
            for number, shard in enumerate(shards if len(shards) > 1 else ()):  # to name the file
                own = local[which == number]
                self._read_pages([shard], np.zeros_like(own), own, by_feature, pool, wanted)
            raise
        if not self._has_steps[shards[0]]:
            self._paged_rows += len(index.values)
            self._paged_bytes += lookup.nbytes
        return lookup, at


class _Pages(NamedTuple):
    """The pages that hold some rows, each once and in order."""

    #: For each page: its shard's position among those given, its number there, and its rows.
    owners: Ints
    numbers: Ints
    sizes: Ints
    #: For each wanted row: its number once these pages lie end to end.
    at: Ints


def _pages_of(
    shards: list[Shard], directories: list[Directory], which: Ints, local: Ints
) -> _Pages:
    """Find the pages that hold row `local[i]` of `shards[which[i]]`."""
    firsts = edges_of(np.array([len(one.starts) for one in directories]))
    page, within = np.divmod(local, page_rows := directories[0].page_rows)
    page += firsts[which]  # which counts through the pages of all shards
    position = np.zeros(firsts[-1], np.int64)
    position[page] = 1
    pages = np.flatnonzero(position)
    owners = firsts.searchsorted(pages, "right") - 1
    numbers = pages - firsts[owners]
    rows_left = np.array([one.samples for one in shards])[owners] - numbers * page_rows
    sizes = rows_left.clip(max=page_rows)
    position[pages] = edges_of(sizes)[:-1]
    return _Pages(owners, numbers, sizes, position[page] + within)
