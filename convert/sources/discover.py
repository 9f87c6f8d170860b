"""Deciding which of the listed files are the samples, and accounting for all others."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tarfold.convert.sources import kinds
from tarfold.convert.sources.array_record import ArrayRecords
from tarfold.convert.sources.arrow import ArrowFiles
from tarfold.convert.sources.catalogues import Catalogue, find_catalogues, raise_objection
from tarfold.convert.sources.dataset import DatasetIndexes, Shards
from tarfold.convert.sources.files import MediaFiles
from tarfold.convert.sources.json_lines import JsonLines
from tarfold.convert.sources.ledger import Ledger, Reason, Use
from tarfold.convert.sources.listing import Listing
from tarfold.convert.sources.paths import absolute, as_paths, extension, partition_values
from tarfold.convert.sources.pcollection import PipelineRecords
from tarfold.convert.sources.protocol import Format, FoundFile, SourceFile
from tarfold.convert.sources.samples import Spooled
from tarfold.convert.sources.tars import Tars
from tarfold.convert.sources.tfrecord.reader import TFRecords
from tarfold.shards.errors import DataError, StorageError, UsageError, some
from tarfold.shards.storage.places import Path, is_remote, open_file, resolved
from tarfold.shards.storage.store import Entry, UnreachableError
from tarfold.shards.storage.waiting import request_pool

#: A command tries its formats in this order. Its first is the one that messages ask for.
FORMATS: tuple[Format, ...] = (
    *(TFRecords(), Tars(), ArrowFiles(), MediaFiles(), ArrayRecords(), JsonLines()),
    *(Shards(), DatasetIndexes(), PipelineRecords(), Spooled()),
)

_READS_AT_ONCE = 16
#: Of the files whose extension says what they are, so many are opened in case they hold records.
_MOST_OPENED = 64
_PART = re.compile(r"(.*?)(\d+)-of-(\d{1,6})(\D.*)?", re.DOTALL)
_HIDDEN = Reason("hidden", "name it to have it read")


@dataclass(frozen=True)
class Discovery:
    """The source files in a fixed order, and the descriptions that list them."""

    files: tuple[SourceFile, ...]
    catalogues: tuple[Catalogue, ...]
    #: These tell what seems missing or misread. What is left out is in the ledger.
    warnings: tuple[str, ...]


def find_records(patterns: Path | Sequence[Path]) -> tuple[tuple[SourceFile, ...], list[str]]:
    """Find the files that `read_tfrecords` reads, and all warnings about them and the others."""
    found = find_sources(patterns, "read", ledger := Ledger())
    return found.files, [*ledger.warnings(), *found.warnings]


def find_sources(
    patterns: Path | Sequence[Path],
    command: str,
    ledger: Ledger,
    exclude: str | None = None,
    keep_damaged: bool = False,
    taken: Collection[str] = (),
) -> Discovery:
    """List the files that `command` can read, less those under `exclude` and the `taken` ones.

    Every other file goes into the `ledger`. One that seems to be a damaged source is an error. With
    `keep_damaged` it is listed instead, so that the scan can save what is intact in it.
    """
    texts = as_paths(patterns)
    formats = [format for format in FORMATS if command in format.commands]
    for listing, known in _attempts(texts, exclude):
        if (search := _Search(listing, known, command, keep_damaged, taken)).sources:
            break
    search.account(ledger)
    if not search.sources:
        raise_objection(search.catalogues)
        search.account(own := Ledger())
        raise DataError(
            f"no records in {some(texts)}: there is no {formats[0].name} file with any",
            found="; ".join(own.warnings()) or "no files",
            fix=f"give the {formats[0].name} files, their folder or a glob",
        )
    return Discovery(tuple(search.sources), tuple(search.catalogues), tuple(search.warnings()))


def _attempts(texts: list[str], exclude: str | None) -> Iterator[tuple[Listing, Sequence[Format]]]:
    """Yield where to search and for which formats, from the most likely to the least."""
    usual = [format for format in FORMATS if not format.is_last_resort]
    listings = [Listing(texts, exclude)]
    yield listings[0], usual
    if listings[0].has_hidden_folders:
        listings.append(Listing(texts, exclude, enters_hidden=True))
        yield listings[1], usual
    for listing in listings:
        yield listing, FORMATS


def leave_out_the_rest(listing: Listing, ledger: Ledger) -> None:
    """Account for the files of a listing that nothing has claimed."""
    listing.account(ledger)
    for path in listing.entries:
        _leave_out(ledger, path, MediaFiles().why_left_out(path))


def _leave_out(ledger: Ledger, path: str, reason: Reason | None) -> None:
    if kinds.is_litter(path) and not reason:
        ledger.enter(path, Use.LITTER)
    else:
        ledger.enter(path, reason or kinds.kind_by_name(path))


def identity_of(path: str) -> str:
    """Return a name that is the same for all names of one file."""
    # A link to a sample elsewhere is another sample, as it is to any reader of such folders.
    is_sample = not is_remote(path) and _format_by_name(path)
    return os.path.abspath(path) if is_sample else resolved(path)


class _Search:
    """Finds the source files of one listing, and a reason for each other file."""

    def __init__(
        self,
        listing: Listing,
        known: Sequence[Format],
        command: str,
        keep_damaged: bool,
        taken: Collection[str],
    ) -> None:
        #: The formats that are recognised. The command takes only `_formats`.
        self._known = known
        formats = [format for format in known if command in format.commands]
        self.listing, self._formats, self._keep_damaged = listing, formats, keep_damaged
        #: Why files are left out, where their names would not tell as much.
        self._reasons: dict[str, Reason] = {}
        self._entries = self._distinct(taken)
        self.catalogues = find_catalogues(listing.entries)

        found = self._recognise_all()
        unknown = [one for one in self._entries if one.path not in found and _may_be_data(one)]
        #: The files that rows of the samples name in place of their bytes.
        self._parts = self._named_in_rows(found)
        chosen = self._choose(self._wanted(list(found.values())), unknown)
        self._main = chosen[0].format if chosen and chosen[0].format.fallback_name else formats[0]
        for file in found.values():
            if not file.format.is_found_by_name:
                self._reasons.setdefault(file.entry.path, self._reason_for(file.format))
        foreign = [file.entry for file in found.values() if file.format not in formats]
        chosen += self._judge_all([*unknown, *filter(_may_be_data, foreign)], chosen)
        chosen.sort(key=lambda file: _order(file.entry.path))
        self.sources = self._main.make_sources(chosen, listing.patterns) if chosen else []
        self._refuse_unreadable()

    def account(self, ledger: Ledger) -> None:
        """Enter each file's fate."""
        used = {path for source in self.sources for path in source.paths}
        used.update(part for path in used & self._parts.keys() for part in self._parts[path])
        ledger.use(used, Use.SAMPLE)
        described = (path for one in self.catalogues for path in one.used)
        ledger.use(filter(self.listing.entries.__contains__, described), Use.METADATA)
        self.listing.account(ledger)
        for path, entry in self.listing.entries.items():
            if path not in used and path not in self._taken:
                _leave_out(ledger, path, self._reason(entry))

    def warnings(self) -> Iterator[str]:
        """Warn of the files that should be there and are not."""
        paths = self.listing.entries
        for catalogue in self.catalogues:
            yield from catalogue.warnings(paths)
        parts = [source.path for source in self.sources if not source.files]
        parts += (path for path, entry in paths.items() if not entry.size)
        plain = [source.path for source in self.sources if not (source.files or source.constants)]
        values = partition_values(plain, self.listing.patterns) if plain else []
        if keys := sorted({f"{key}=" for own in values for key in own}):
            yield f"the folders named {some(keys)} give no feature, since only Parquet's do"
        yield from _absent_parts(path for path in parts if not self._is_listed(path))

    def _distinct(self, taken: Collection[str]) -> list[Entry]:
        """List each file once and in a fixed order, without those that have a use already."""
        found, seen = [], set[str]()
        self._taken = set[str]()
        # Caches keep a file under its hash, and only a link to it has a name that tells its split.
        for path in sorted(self.listing.entries, key=lambda one: (not extension(one), _order(one))):
            if (real := identity_of(path)) in seen:
                self._reasons[path] = Reason("listed twice, read once")
            elif real in taken:
                self._taken.add(path)
            else:
                found.append(self.listing.entries[path])
            seen.add(real)
        if self._taken and not found:
            what = f"every source in {some(self.listing.patterns)} is also given to"
            raise UsageError(f"{what} --train-only, --holdout or --files")
        return sorted(found, key=lambda entry: _order(entry.path))

    def _recognise_all(self) -> dict[str, FoundFile]:
        """Tell the files' formats, by their first bytes or else by their names."""
        alike, found = defaultdict[str, list[Entry]](list), dict[str, FoundFile]()
        for entry in self._entries:
            if format := _format_by_name(entry.path):
                found[entry.path] = FoundFile(entry, format)
            if entry.size:
                alike["" if _may_be_data(entry) else extension(entry.path)].append(entry)
        recognise = partial(_recognise, [*self._formats, *self._known])
        with request_pool(_READS_AT_ONCE) as pool:
            for ending, entries in alike.items():
                files = list(filter(None, pool.map(recognise, entries[:_MOST_OPENED])))
                if files or not ending:
                    files += filter(None, pool.map(recognise, entries[_MOST_OPENED:]))
                found.update((file.entry.path, file) for file in files)
        return found

    def _named_in_rows(self, found: dict[str, FoundFile]) -> dict[str, list[str]]:
        """Return for each table the listed images and sounds that its rows stand for."""
        tables = [file for file in found.values() if not file.format.is_found_by_name]
        if len(tables) == len(found):
            return {}
        with request_pool(_READS_AT_ONCE) as pool:
            named = pool.map(lambda file: file.format.files_named_by(file.entry), tables)
            listed = ([path for path in own if path in found] for own in named)
            return {file.entry.path: own for file, own in zip(tables, listed, strict=True) if own}

    def _wanted(self, found: list[FoundFile]) -> list[FoundFile]:
        """Leave out the files that a description does not list, and stray copies and metadata."""
        kept, strays = [], []
        for file in found:
            path = file.entry.path
            if not self.listing.is_named(path) and (reason := self._unlisted(path)):
                if not file.format.is_found_by_name:
                    self._reasons[path] = reason
            elif os.path.basename(path).startswith(".") and not self.listing.is_named(path):
                strays.append((file, _HIDDEN))
            elif stray := file.format.why_stray(self.listing.below(path)):
                strays.append((file, stray))
            else:
                kept.append(file)
        if not any(file.format in self._formats for file in kept):  # then they are all there is
            return kept + [file for file, _ in strays]
        self._reasons.update((file.entry.path, reason) for file, reason in strays)
        return kept

    def _is_listed(self, path: str) -> bool:
        return any(path in catalogue.listed for catalogue in self.catalogues)

    def _unlisted(self, path: str) -> Reason | None:
        around = [catalogue for catalogue in self.catalogues if catalogue.covers(path)]
        if not around or self._is_listed(path):
            return None
        return Reason(f"not listed as {around[0].writer}'s data", "name it to have it read")

    def _choose(self, found: list[FoundFile], unknown: list[Entry]) -> list[FoundFile]:
        """Choose the files of all ordinary formats, or else those of the largest fallback one."""
        own = [file for file in found if file.format in self._formats]
        if ordinary := [file for file in own if not file.format.fallback_name]:
            return ordinary
        if naming := {file.format for file in own if file.entry.path in self._parts}:
            own = [file for file in own if file.format in naming]
        sizes = Counter[Format]()
        for file in own:
            sizes[file.format] += file.entry.size
        # A few tables beside large tars are not the data, nor are a few images beside anything.
        foreign = sum(one.entry.size for one in found if one.format not in self._formats)
        other = foreign + sum(entry.size for entry in unknown)
        likely = [
            one for one in sizes if sizes[one] >= (other if one.is_found_by_name else foreign)
        ]
        # Nor is a log beside another command's data, or beside larger files such as videos.
        likely = [
            one for one in likely if not (one.is_last_resort and (foreign or sizes[one] < other))
        ]
        best = max(likely, key=lambda one: (sizes[one], one.is_found_by_name), default=None)
        return [file for file in own if file.format is best]

    def _judge_all(self, unknown: list[Entry], chosen: list[FoundFile]) -> list[FoundFile]:
        """Name the files of no format. Return those that are to be read as damaged sources."""
        if self._main.is_found_by_name:
            return []  # among such files, an unknown one is no sign of damage
        names = {_name_pattern(file.entry.path): file.format for file in chosen}
        with request_pool(_READS_AT_ONCE) as pool:
            return list(filter(None, pool.map(partial(self._judge, names), unknown)))

    def _judge(self, names: dict[str, Format], entry: Entry) -> FoundFile | None:
        """Refuse a file that begins like a source file, or is named like one."""
        path = entry.path
        if not self.listing.is_named(path) and self._unlisted(path):
            return None
        formats = set(names.values()) or self._formats
        like = names.get(_name_pattern(path))
        like = like or next((one for one in formats if one.matches_name(path)), None)
        format = like or self._main
        with open_file(path, entry) as file:
            kind = self._reasons.get(path) or kinds.kind_by_bytes(file)
            file.seek(0)
            compression = None if kind else format.begins_like(file, path)
        if not (like or compression):
            self._reasons[path] = kind or kinds.kind_by_name(path)
            return None
        what, fix = f"{path} is not a {format.name} file", "name the other files alone"
        if kind:
            raise DataError(what, found=str(kind), fix=f"mend it, or {fix}")
        if self._keep_damaged:
            return FoundFile(entry, format, compression or "none")
        if compression:
            what = f"{path}: record 0 at byte 0 is damaged or truncated"
        else:
            what += ", though it is named like one"
        raise DataError(what, fix=f"{fix}, or convert with --skip-corrupt to keep what is intact")

    def _refuse_unreadable(self) -> None:
        """Raise the error of a broken link or the like, if it may have held samples."""
        for path, error in self.listing.unreadable.items():
            is_sample = bool(self._main.fallback_name) and self._main.matches_name(path)
            may_be_data = _may_be_data(Entry(path, 1, "")) and not self._main.is_found_by_name
            is_wanted = is_sample or may_be_data or self.listing.is_named(path)
            if is_wanted and not (self._keep_damaged and self.sources):
                raise error

    def _reason_for(self, format: Format) -> Reason:
        """Say why a file of a known format may be left out."""
        if format in self._formats and format.is_last_resort:
            return Reason(format.name, "give it alone to have it read")
        if format in self._formats:
            return Reason(format.fallback_name or format.name)
        takes = f"only `tarfold {format.commands[0]}` takes that"
        return Reason(format.fallback_name or format.name, takes)

    def _reason(self, entry: Entry) -> Reason | None:
        """Say why a file is left out, if its name's ending does not say it."""
        path = entry.path
        if reason := self._reasons.get(path) or self._main.why_left_out(path):
            return reason
        if (format := _format_by_name(path)) and not self.sources:
            return self._reason_for(format)
        return None if entry.size or kinds.is_litter(path) else Reason("empty")


def _order(path: str) -> tuple[str, str]:
    return absolute(path), path


def _format_by_name(path: str) -> Format | None:
    return next((one for one in FORMATS if one.is_found_by_name and one.matches_name(path)), None)


def _may_be_data(entry: Entry) -> bool:
    """Say whether a file's name leaves it open that it holds records."""
    path = entry.path
    is_known = kinds.is_litter(path) or kinds.is_companion(path) or _format_by_name(path)
    return bool(entry.size) and not is_known


def _name_pattern(path: str) -> str:
    """Return what a file's name shares with the others of its set: its extension, or its words."""
    return re.sub(r"\d+", "", extension(path) or os.path.basename(path))


def _recognise(formats: Sequence[Format], entry: Entry) -> FoundFile | None:
    """Tell a file's format from its first bytes."""
    try:
        with open_file(entry.path, entry) as file:
            for format in dict.fromkeys(one for one in formats if one.commands):
                file.seek(0)
                if compression := format.recognise(file, entry.path):
                    return FoundFile(entry, format, compression)
    except StorageError as error:
        if _may_be_data(entry) or isinstance(error, UnreachableError):
            raise
    return None


def _absent_parts(files: Iterable[str]) -> Iterator[str]:
    """Warn of gaps among files that are numbered like part-00003-of-00010."""
    sets: dict[tuple[str, int], set[int]] = defaultdict(set)
    for path in files:
        folder, name = os.path.split(path)
        if match := _PART.fullmatch(name):
            pattern = os.path.join(folder, f"{match[1]}*-of-{match[3]}{match[4] or ''}")
            sets[pattern, int(match[3])].add(int(match[2]))
    for (pattern, total), numbers in sets.items():
        first = 1 if total in numbers and 0 not in numbers else 0
        if absent := [str(n) for n in range(first, first + total) if n not in numbers]:
            yield f"{len(absent)} of the {total} parts of {pattern} are missing: {some(absent, 8)}"
