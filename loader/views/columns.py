"""`with_columns` and `rename`: selections whose features and label are the user's own."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tarfold.loader.fetch.own import LABEL_COLUMN, OwnColumn, ViewReader
from tarfold.loader.views.given import Given, read_given
from tarfold.loader.views.selection import Selection
from tarfold.shards.errors import UsageError, some
from tarfold.shards.format.features import DATASET, LABEL, RESERVED, Feature, Span, free_name
from tarfold.shards.format.index import feature_column
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.reading.ragged import Even

_MOST_CLASSES = 2**24
#: Shares that were saved with few digits may miss a sum of 1 by so much.
_ROUNDING = 0.02
_ONE_FOR_EACH = "for several classes, a row with a 0 or a 1 for each"


def with_columns(selection: Selection, values: Mapping[str, Any]) -> Selection:
    """Add these features to a selection, or replace those that have their names."""
    for name in values.keys() - {LABEL}:
        _require_free(name)
    reader, count = selection.reader, len(selection)
    if reader.columns:
        entries = selection.rows.entries_at(np.arange(count))
        columns = {name: one.narrowed(entries) for name, one in reader.columns.items()}
        reader = replace(reader, columns=columns)
    if LABEL in values:
        reader = _with_label(reader, read_given(LABEL, values[LABEL], count))
    for name in (name for name in values if name != LABEL):
        reader = _with_feature(reader, name, read_given(name, values[name], count))
    return replace(selection, reader=reader, rows=selection.rows.numbered())


def renamed(selection: Selection, names: Mapping[str, str]) -> Selection:
    """Give some of a selection's features other names."""
    reader, manifest = selection.reader, selection.manifest
    known = [feature.name for feature in manifest.features]
    for old, new in names.items():
        if old not in known:
            raise UsageError(f"there is no feature {old!r} to rename", found=some(known, 12))
        _require_free(new)
    features = tuple(
        replace(one, name=names[one.name], key=names[one.name]) if one.name in names else one
        for one in manifest.features
    )
    for new in names.values():
        if sum(new in (one.name, one.key) for one in features) > 1:
            raise UsageError(f"two features would be named {new!r}", fix="rename the other too")
    roles: dict[str, Any] = {role: getattr(manifest, role) for role in ("label", "id", "group")}
    roles = {role: names.get(name, name) for role, name in roles.items()}
    labels = [names.get(name, name) for name in manifest.options["labels"]]
    kinds = {names.get(name, name): kind for name, kind in manifest.options["kinds"].items()}
    options = manifest.options | {"labels": labels, "kinds": kinds}
    manifest = replace(manifest, features=features, options=options, **roles)
    originals = {names.get(name, name): one for name, one in reader.originals.items()}
    return replace(selection, reader=replace(reader, manifest=manifest, originals=originals))


def _require_free(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise UsageError(f"a feature's name must be a str that is not empty, not {name!r}")
    if name in (*RESERVED, DATASET):
        raise UsageError(f"the name {name!r} is reserved", fix="another name")


def _with_feature(reader: ViewReader, name: str, given: Given) -> ViewReader:
    manifest = reader.manifest
    if name == manifest.label and LABEL_COLUMN not in reader.columns:
        what, fix = f"{name!r} is the label's feature", f"give the new label as {LABEL!r}"
        if manifest.is_soft:
            raise UsageError(what, fix=fix)
        warnings.warn(f"{what}, but the label stays as it was stored; {fix}", stacklevel=5)
    features = list(manifest.features)
    at = next((at for at, one in enumerate(features) if name in (one.name, one.key)), len(features))
    stem = free_name(f"own {at}", {one.stem for one in features[:at] + features[at + 1 :]})
    features[at : at + 1] = [feature := _feature(name, stem, given, manifest.records)]
    classes = manifest.named_classes  # whose names the old feature may have had
    return replace(
        reader,
        manifest=replace(manifest, features=tuple(features), classes=classes),
        originals={old: one for old, one in reader.originals.items() if old != name},
        columns={**reader.columns, feature_column(feature) or "": given.column},
    )


def _feature(name: str, stem: str, given: Given, records: int) -> Feature:
    """Describe a column as if it lay in the index of a dataset with so many records."""
    values, axes, sizes = given.column.values, given.column.shape, given.lengths[given.present]
    length: Span = (int(sizes.min()), int(sizes.max())) if len(sizes) else (1, 1)
    content: Any = "array" if len(axes) > 1 else "number"
    dtype = None if isinstance(values, pa.Array) else values.items.dtype.name
    if isinstance(values, pa.Array):
        content = "text" if "string" in str(values.type) else "bytes"
    shape = tuple((axis, axis) for axis in axes[1:])
    if shape and axes[0] > 0:  # one array, and no list of them
        shape, length, axes = (length, *shape), (1, 1), ()
    share = given.present.mean() if len(given.present) else 1
    return Feature(
        *(name, name, name, dtype or "bytes", content, dtype),
        present=max(int(share * records), 1),
        optional=not given.present.all(),
        length=length,
        steps=None,
        shape=shape,
        formats=(),
        mask=False,
        sample_rates=(),
        storage="inline",
        stem=stem,
        stored_dtype=dtype,
        is_list=bool(axes) and length == (1, 1),
    )


def _with_label(reader: ViewReader, given: Given) -> ViewReader:
    """Take whole numbers or texts for classes, floats for a value, and rows for soft classes."""
    manifest, values, axes = reader.manifest, given.column.values, given.column.shape
    sizes = np.unique(given.lengths[given.present])
    if len(axes) > 1 or (axes and (isinstance(values, pa.Array) or len(sizes) > 1 or 0 in sizes)):
        raise UsageError(
            f"{LABEL} needs a class, a number, or a row of numbers of one length for each sample",
            fix=f"{_ONE_FOR_EACH}; or another name",
        )
    if axes:
        column, manifest = _rows(given, manifest)
    elif isinstance(values, pa.Array) or values.items.dtype.kind != "f":
        column, manifest = _classes(given, manifest)
    else:
        column, manifest = _values(given, manifest)
    return replace(reader, manifest=manifest, columns={**reader.columns, LABEL_COLUMN: column})


def _rows(given: Given, manifest: Manifest) -> tuple[OwnColumn, Manifest]:
    """Return rows of shares or scores; or of a multi-label, if those are from 0 to 1 each."""
    values, width = given.column.values, int(given.lengths.max(initial=1))
    assert not isinstance(values, pa.Array)
    classes, was_multi = manifest.named_classes, manifest.label_kind == "multi"
    rows = values.items.reshape(-1, width).astype(np.float32)
    are_fractions = not ((rows < 0) | (rows > 1)).any()
    if was_multi and values.items.dtype.kind in "iu" and not (are_fractions or given.names):
        raise UsageError(f"{LABEL} seems to have lists of positions", fix=_ONE_FOR_EACH)
    if given.names and sorted(given.names) == sorted(spelt := list(map(str, classes))):
        rows = rows[:, list(map(given.names.index, spelt))]  # a table of the classes, in any order
    elif given.names or len(classes) != width:
        classes, was_multi = given.names or tuple(range(width)), False
    sums = rows.sum(1)[~np.isnan(rows).all(1)]
    is_multi = was_multi or (are_fractions and not np.allclose(sums, 1, atol=_ROUNDING))
    manifest = replace(manifest, label=None, classes=classes, is_soft=True)
    # Zeros would teach that a sample without a label has none of the classes.
    filled = np.full((len(given.present), width), np.nan, np.float32)
    filled[given.present] = rows
    column = OwnColumn(Even(filled.ravel(), width), (width,))
    return column, replace(manifest, label_kind="multi" if is_multi else "class")


def _values(given: Given, manifest: Manifest) -> tuple[OwnColumn, Manifest]:
    """Return each sample's value to predict, or NaN."""
    numbers = np.full(len(given.present), np.nan)
    numbers[given.present] = given.column.values.items
    known = numbers[~np.isnan(numbers)]
    if 0 < len(known) < len(numbers) and np.isin(known, range(len(manifest.classes))).all():
        warnings.warn(
            f"{LABEL} has floats, as pandas makes of whole numbers with gaps, and so is a value to "
            "predict; for classes, give astype('Int64')",
            stacklevel=6,
        )
    manifest = replace(manifest, label_kind="continuous", classes=(), is_soft=False)
    return OwnColumn(Even(numbers, 1)), manifest


def _classes(given: Given, manifest: Manifest) -> tuple[OwnColumn, Manifest]:
    """Return each sample's position among the classes, or -1."""
    values, classes = given.column.values, manifest.named_classes
    positions = np.full(len(given.present), -1)
    if isinstance(values, pa.Array):
        texts = values.drop_null().to_pylist()
        classes = classes or tuple(sorted(set(texts)))
        known = {str(one): at for at, one in enumerate(classes)}
        if unknown := sorted(set(texts) - known.keys()):
            raise UsageError(
                f"{LABEL} has {some(list(map(repr, unknown)))}, which are none of the classes",
                found=some(list(known), 12),
                fix="for other classes, a table with a column for each, as from pandas.get_dummies",
            )
        positions[given.present] = [known[text] for text in texts]
    else:
        least, most = int(values.items.min(initial=0)), int(values.items.max(initial=0))
        if least < -1 or most >= _MOST_CLASSES:
            raise UsageError(
                f"whole numbers in {LABEL} are positions among the classes, or -1 for none",
                found=f"{least} to {most}",
                fix="floats, for a value to predict",
            )
        positions[given.present] = values.items
        if least == -1 and -1 in classes:
            what = f"-1 in {LABEL} means no label, and not the class -1; give positions in classes"
            warnings.warn(what, stacklevel=6)
        if most >= len(classes):
            if classes and classes != tuple(range(len(classes))):
                warnings.warn(
                    f"{LABEL} has positions up to {most}, past those of the {len(classes)} classes "
                    f"({some(list(map(str, classes)))}), so the view's classes are 0 to {most}",
                    stacklevel=6,
                )
            classes = tuple(range(most + 1))
    label = manifest.label if classes == manifest.named_classes else None
    manifest = replace(manifest, label=label, label_kind="class", classes=classes, is_soft=False)
    return OwnColumn(Even(positions, 1)), manifest
