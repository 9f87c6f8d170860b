"""Anyone's WebDataset tars as records. Each member is a feature, named by its suffix."""

import json
import re
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

from tarfold.convert.compression import STREAM_ERRORS, open_unpacked
from tarfold.convert.example import BadValueError, Record, Value
from tarfold.convert.python_values import to_value
from tarfold.convert.records import Parsed, dump
from tarfold.convert.sources import SourceFile, some
from tarfold.convert.stats import Place, located
from tarfold.convert.tfrecord import MAX_RECORD
from tarfold.shards.errors import DataError
from tarfold.shards.manifest import Loss

#: The feature with a sample's name in its tar.
KEY = "__key__"

# As in webdataset, the key ends at the first dot of the file's own name.
_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)
_METADATA = re.compile(r"__[^/]*__($|/)")


class _DamageError(Exception):
    pass


def read_tar(
    file: BinaryIO,
    source: SourceFile,
    roles: Sequence[str],
    lost: list[Loss] | None,
    warnings: list[str],
) -> Iterator[Parsed]:
    """Neighbours with one key are a sample. A role such as "json.label" comes from a member."""
    record: Record = {}
    key, size, place = None, 0, Place(source.path, 0, 0)
    skipped: list[str] = []
    try:
        for info, data in _files(open_unpacked(file, source.compression)):
            name = info.name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
            match = _NAME.fullmatch(name)
            if not match or _METADATA.match(name):
                skipped.append(name)
                continue
            if match[1] != key:
                if record:
                    yield _finished(record, place, source, roles)
                place = Place(source.path, place.record + bool(record), info.offset)
                key, size, record = match[1], 0, {(KEY, False): Value("bytes", [match[1].encode()])}
            size += len(data)
            if (match[2].lower(), False) in record or size > MAX_RECORD:
                raise _DamageError(f"{name!r} is repeated, or its sample is over 1 GiB")
            record[match[2].lower(), False] = Value("member", [data])
        if record:
            yield _finished(record, place, source, roles)
    except (_DamageError, tarfile.TarError, *STREAM_ERRORS) as error:
        # The sample under way may lack members, so it counts as lost.
        if lost is None:
            raise DataError(
                f"{source.path} is damaged in or after sample {place.record}, at byte "
                f"{place.offset}: {error}",
                fix="copy the file again, or pass --skip-corrupt to lose the rest of it",
            ) from None
        lost.append(Loss(source.path, place.record, place.offset, None, None, str(error)))
    if skipped:
        warnings.append(f"skipped {len(skipped)} in {source.path} (no KEY.SUFFIX): {some(skipped)}")


def _files(stream: Any) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """`tarfile` takes a cut or a broken header for the archive's end. Here those are errors."""
    after_end_marker = False

    class Watched(tarfile.TarInfo):
        @classmethod
        def fromtarfile(cls, archive: Any) -> Any:
            nonlocal after_end_marker
            try:
                info = super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                kind = type(error).__name__
                if kind == "EOFHeaderError":
                    after_end_marker = True
                elif kind != "EmptyHeaderError" or not after_end_marker:
                    cut = kind in ("EmptyHeaderError", "TruncatedHeaderError")
                    raise _DamageError("it is truncated" if cut else str(error)) from None
                raise
            after_end_marker = False
            return info

    # Reading on past the end marker finds tars joined by `cat`, and checks a gzip's checksum.
    with tarfile.open(fileobj=stream, mode="r|", tarinfo=Watched, ignore_zeros=True) as archive:
        while (info := archive.next()) is not None:
            archive.members.clear()  # type: ignore[attr-defined]
            if info.isdir():
                continue
            if not info.isfile() or info.size > MAX_RECORD:
                raise _DamageError(f"{info.name!r} is a link, or is over {MAX_RECORD:,} bytes")
            content = archive.extractfile(info)
            yield info, content.read() if content else b""


def _finished(record: Record, place: Place, source: SourceFile, roles: Sequence[str]) -> Parsed:
    try:
        add_json_fields(record, roles)
    except BadValueError as error:
        raise located(error, place) from None
    return Parsed(place, record, dump(record), source.origin)


def add_json_fields(record: Record, roles: Sequence[str]) -> None:
    """For a role "json.a.b", add the field a.b of the member "json" as a feature."""
    for role in roles:
        member, found, path = role.partition("json.")
        value = record.get((member + "json", False))
        if found and value and value.type == "member" and (role, False) not in record:
            with suppress(KeyError, TypeError, ValueError):  # then the record lacks the feature
                field = json.loads(value.items[0])
                for name in path.split("."):
                    field = field[name]
                record[role, False] = to_value(role, field, floats="double")
