"""Reading the small files of a tar, such as KEY.cls, as labels, ids and groups."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from tarfold.convert.records.python import to_value
from tarfold.convert.records.record import MAX_KEPT_BYTES, kept_column
from tarfold.shards.arrow import as_text, firsts, wrap
from tarfold.shards.errors import DataError
from tarfold.shards.format.media import BINARY_SUFFIXES, NUMBER_SUFFIXES, member_format
from tarfold.shards.format.members import npy_numbers, unzipped
from tarfold.shards.records.columns import columns_of
from tarfold.shards.records.record import Value


def member_values(name: str, column: pa.Array) -> pa.Array:
    """Read a tar's small files as values: .npy and .cls as numbers, text without its line break."""
    files, kind, key = firsts(column), member_format(name), (name, False)
    if name.endswith(".gz") or kind == "npy":
        try:
            contents = [data and unzipped(name, data, MAX_KEPT_BYTES) for data in files.to_pylist()]
            if kind == "npy":
                records = [{} if data is None else {key: _numbers(data)} for data in contents]
                return kept_column(columns_of(records).get(key, []), len(records))
        except ValueError as error:
            raise _no_role(name, f"cannot all be read: {error}") from None
        files = pa.array(contents, pa.large_binary())
    if kind in BINARY_SUFFIXES:
        raise _no_role(name, "are no text or .npy files")
    texts = pc.utf8_trim_whitespace(as_text(files))
    with suppress(pa.ArrowInvalid):
        if kind in NUMBER_SUFFIXES:
            return wrap(texts.cast(pa.int64()))
    return wrap(texts.cast(pa.large_binary()))


def _numbers(data: bytes) -> Value:
    array = npy_numbers(data)
    if array is None or array.dtype.kind == "c" or array.squeeze().ndim > 1:
        raise ValueError("one is no number, and no list of them")
    return to_value("", array.ravel().tolist(), floats="double")


def _no_role(name: str, why: str) -> DataError:
    return DataError(
        f"the members {name!r} cannot be a label, id or group, since they {why}",
        fix="a map that returns the value under another name, or a --table",
    )
