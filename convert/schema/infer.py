"""Inferring the schema from all records' statistics: each feature's meaning, name and storage."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from tarfold.convert.records.marks import ROUNDING, Mark
from tarfold.convert.schema.blanks import settled
from tarfold.convert.schema.meaning import Meaning, find_meaning
from tarfold.convert.schema.statistics import FeatureStats
from tarfold.convert.schema.suggest import similar_name, suggest_id, suggest_label
from tarfold.convert.sources.inflate import RestartFinder
from tarfold.convert.sources.protocol import Reading, SourceFile
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import DataError, command_flag, some
from tarfold.shards.format import tar
from tarfold.shards.format.features import (
    INLINE_MEAN_BYTES,
    INLINE_NUMBERS,
    RESERVED,
    Feature,
    Storage,
    free_name,
    varies,
)
from tarfold.shards.format.manifest import Loss, Manifest
from tarfold.shards.records.record import FeatureId
from tarfold.shards.records.specs import Spec

_STEM_LENGTH = 40
_INT32 = np.iinfo(np.int32)


@dataclass(frozen=True)
class ScanOptions:
    """Which features a scan looks at, what is known about them, and which values it keeps."""

    #: What the user has said with --feature.
    specs: Mapping[str, Spec] = field(default_factory=dict)
    #: What an earlier conversion found. Unlike `specs`, these may name features that are not there.
    known: Mapping[str, Spec] = field(default_factory=dict)
    #: What the sources' descriptions say, and no reader will note.
    marks: tuple[tuple[FeatureId, Mark], ...] = ()
    #: If not empty, all other features but the roles are skipped.
    only: tuple[str, ...] = ()
    #: The labels, the id and the like.
    roles: tuple[str, ...] = ()
    #: The features whose values are kept for each record: the roles, and those that a table has.
    keep: tuple[str, ...] = ()
    skip_corrupt: bool = False
    #: How many different values of a feature are counted.
    tally_limit: int = 256
    #: Whether the records are the results of rewrites, and whether one of those is a `map`.
    is_from_python: bool = False
    is_mapped: bool = False
    #: The manifests of the tarfold datasets among the sources, by their places.
    datasets: Mapping[str, Manifest] = field(default_factory=dict)
    #: The features that go in the index whatever their size, apart from the roles.
    inline: tuple[str, ...] = ()

    @property
    def all_specs(self) -> dict[str, Spec]:
        # What the user skips must still be put together from its parts.
        skipped = {name for name, spec in self.specs.items() if spec.meaning == "skip"}
        return {**self.known, **self.specs} | {n: self.known[n] for n in skipped & {*self.known}}

    @property
    def kept(self) -> list[str]:
        """The features in `keep` that are not skipped."""
        return [name for name in self.keep if not self.skips(name)]

    def spec(self, name: str) -> Spec | None:
        spec = self.specs.get(name) or self.known.get(name)
        return None if spec and spec.meaning == "any" and not spec.channels else spec

    def skips(self, name: str) -> bool:
        is_left_out = bool(self.only) and name not in self.only and name not in self.roles
        return is_left_out or self.spec(name) == Spec("skip")

    def start_reading(self, source: SourceFile) -> Reading:
        """Make the settings for one pass over a source file."""
        lost = list[Loss]() if self.skip_corrupt else None
        reading = Reading(self.roles, self.datasets, lost, skips=self.skips)
        if source.in_place and source.compression != "none":
            reading.restarts = RestartFinder(source.size)
        return reading


@dataclass(frozen=True)
class Schema:
    """The features of some records, with the statistics that they were inferred from."""

    features: tuple[Feature, ...]
    #: By the features' names.
    stats: dict[str, FeatureStats]
    records: int
    warnings: tuple[str, ...]

    def require(self, name: str, flag: str, where: str) -> Feature:
        """Return the feature that `flag` names, or raise an error that lists what there is."""
        for feature in self.features:
            if feature.name == name and feature.present:
                return feature
        raise _no_such_feature(name, flag, where, self)

    def feature(self, name: str) -> Feature:
        return next(feature for feature in self.features if feature.name == name)

    def describe(self, feature: Feature) -> str:
        stats = self.stats[feature.name]
        counted = feature.single and stats.tally and not stats.tally_full
        values = f", {len(stats.tally):,} values" if counted else ""
        return f"{feature.name} ({feature.describe()}{values})"


def infer_schema(
    stats: dict[FeatureId, FeatureStats],
    records: int,
    where: str,
    options: ScanOptions,
    inline: Collection[str] = (),
    older: Sequence[Feature] = (),
    unread: Collection[FeatureId] = (),
) -> Schema:
    """Decide each feature's meaning, name and storage, from the statistics of all records.

    Those in `inline` go in the index whatever their size. A new feature gets no stem or key that
    an `older` one has. The `unread` ones have values that no scan has seen.
    """
    is_mapped = options.is_mapped
    if not records:
        fix = "return a dict for some record" if is_mapped else "check that the files are whole"
        raise DataError(f"no records in {where}", fix=fix)
    kept = {key: one for key, one in stats.items() if not options.skips(key[0])}
    kept = settled(kept, records, older)
    if not any(one.type or key in unread for key, one in kept.items()):
        check = "map returns values" if is_mapped else "they are Examples"
        raise DataError(
            f"the {records:,} records in {where} have no feature with a value",
            fix=f"check that {check}, and that --feature and --only do not skip them all",
        )
    warnings: list[str] = []
    names = {name for name, _ in kept} | {feature.key for feature in older}
    stems = {feature.stem for feature in older}
    renamed = {one.source: one.name for one in reversed(older) if one.name != one.source_name}
    features, by_name = [], {}
    for (source_name, is_list), one in kept.items():
        name = source_name
        if (source_name, is_list) in renamed:
            name = renamed[source_name, is_list]
        elif is_list and (source_name, False) in kept:
            name = free_name(f"{source_name}.steps", names)
            warnings.append(f"{source_name!r} is also a feature list; the list is named {name!r}")
        key = name
        if name in RESERVED:
            key = free_name(name, {*names, *RESERVED})
            warning = f"tarfold uses the name {name!r}, so batches have that feature as {key!r}"
            warnings.append(warning)
        names |= {name, key}
        meaning = find_meaning(one, kept.values())
        warnings += meaning.warnings
        if Mark.ROUNDED in one.marks:
            warnings.append(
                f"{name!r} has values that float32 changes by {ROUNDING} or more, or to 0. "
                "Python's floats are stored so; np.float64(x) or np.array(xs) keeps every digit"
            )
        if Mark.SIZE_LOST in one.marks:
            warnings.append(
                f"map has encoded images of {name!r} anew that --resize had shrunk, so "
                f"{name}.affine ends at those; to lead back further, convert with the map alone, "
                "and reshard with --resize"
            )
        feature = _feature(one, meaning, records, name in inline or name in options.inline)
        if is_list and (source_name, True) in unread:
            feature = replace(feature, steps=feature.steps or (0, 0))
        features.append(replace(feature, name=name, key=key, stem=_stem(name, stems)))
        by_name[name] = one
    schema = Schema(tuple(features), by_name, records, tuple(warnings))
    for flag, named in (("--feature", options.specs), ("--only", options.only)):
        if unknown := set(named) - {name for name, _ in stats}:
            raise _no_such_feature(min(unknown), flag, where, schema)
    return schema


def _feature(stats: FeatureStats, meaning: Meaning, records: int, inline: bool) -> Feature:
    storage = _storage(stats, meaning, inline)
    stored = meaning.dtype if meaning.content in ("number", "array") else None
    if storage == "packed" and meaning.content == "number" and stats.type == "int64":
        least, most = stats.range or (0, 0)
        stored = "int32" if _INT32.min <= least and most <= _INT32.max else "int64"
    return Feature(
        name=stats.name,
        key=stats.name,
        source_name=stats.name,
        source_type=stats.type,
        content=meaning.content,
        dtype=meaning.dtype,
        present=stats.present,
        optional=stats.present < records,
        length=stats.length or (0, 0),
        steps=stats.steps,
        shape=meaning.shape,
        formats=meaning.formats,
        mask=meaning.mask,
        sample_rates=meaning.sample_rates,
        storage=storage,
        stem="",
        stored_dtype=stored,
        is_list=stats.is_list and stats.length == (1, 1) and Mark.GAPS not in stats.marks,
        has_gaps=Mark.GAPS in stats.marks and stats.length == (0, 1),
    )


def _storage(stats: FeatureStats, meaning: Meaning, inline: bool) -> Storage:
    if meaning.content == "number":
        return "inline" if inline or stats.most_items <= INLINE_NUMBERS else "packed"
    if meaning.content == "array":
        # A packed member's size must tell how many items it holds.
        return "members" if varies(meaning.shape) or (0, 0) in meaning.shape else "packed"
    if meaning.content in ("image", "audio") or stats.type == "member":
        return "members"
    return "inline" if inline or stats.size <= INLINE_MEAN_BYTES * stats.items else "members"


def _stem(name: str, taken: set[str]) -> str:
    """Make a name that is safe in any tar, file system and reader, and add it to `taken`."""
    base = re.sub(r"[^a-z0-9]+", "_", name.lower())[:_STEM_LENGTH].strip("_") or "feature"
    stem, number = base, len(taken)
    while stem in taken:
        stem = f"{base}_{number}"
        number += 1
    taken.add(stem)
    return stem


def _no_such_feature(name: str, flag: str, where: str, schema: Schema) -> DataError:
    present = [feature for feature in schema.features if feature.present]
    guess = similar_name(name, (feature.name for feature in present))
    suggest = {"--label": suggest_label, "--id": suggest_id}.get(flag)
    if suggest and not guess:
        guess = suggest(present, schema.stats)
    return DataError(
        f"no feature named {name!r} has a value in {where}",
        found=some([schema.describe(feature) for feature in present], 20),
        fix=command_flag(flag, guess) if guess else f"one of these names after {flag}",
    )


def stored_sizes(schema: Schema, record_sizes: Ints) -> NDArray[np.float64]:
    """Estimate each sample's bytes in the tar: a share of the payload, and the mean overhead."""
    payload, overhead = _payload_and_overhead(schema)
    return record_sizes * (payload / max(int(record_sizes.sum()), 1)) + overhead


def stored_size(schema: Schema) -> float:
    """Estimate the bytes of all samples."""
    payload, overhead = _payload_and_overhead(schema)
    return payload + overhead * schema.records


def _payload_and_overhead(schema: Schema) -> tuple[float, float]:
    """Estimate the bytes of all members' values, and the mean bytes that a sample adds."""
    payload, overhead, json_size = 0.0, 0.0, 16.0
    for feature in schema.features:
        stats = schema.stats[feature.name]
        if feature.storage == "inline":
            text = stats.size + 4 * stats.items if stats.type == "bytes" else 8 * stats.items
            json_size += (text + (len(feature.key) + 4) * stats.present) / schema.records
            continue
        members = stats.present if feature.storage == "packed" else stats.items
        size = stats.size // 2 if feature.is_narrowed else stats.size
        mean = size // max(members, 1)
        header = tar.NPY_HEADER if feature.stored_dtype else 0
        payload += size
        overhead += members * (tar.BLOCK + tar.padded(mean + header) - mean) / schema.records
    overhead += tar.BLOCK + tar.padded(int(json_size))
    return payload, overhead
