"""Anyone's WebDataset tars as records. Each member is a feature, named by its suffix."""

import bz2
import gzip
import json
import lzma
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa

from tarfold.convert.records.python import to_value
from tarfold.convert.records.record import (
    MAX_RECORD,
    BadValueError,
    Parsed,
    Place,
    Record,
    Value,
    dump,
)
from tarfold.convert.sources.protocol import TOLD_EVERY, Format, Reading, Split
from tarfold.shards.errors import DataError, some
from tarfold.shards.format.manifest import Loss

#: The feature with a sample's name in its tar.
KEY = "__key__"

# As in webdataset, the key ends at the first dot of the file's own name.
_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)
_METADATA = re.compile(r"__[^/]*__($|/)")
# tarfile's own "r|*" reads no Zstandard, and neither checks a gzip's CRC nor finds its next member.
_MAGIC = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_UNPACKERS: dict[str, Callable[[BinaryIO], Any]] = {
    "none": lambda file: file,
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_STREAM_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)


class _DamageError(Exception):
    pass


class Tars(Format):
    """Reads WebDataset tars, in which neighbours with one key are a sample."""

    name, command, id_feature = "tar", "reshard", KEY

    def recognise(self, file: BinaryIO, path: str) -> str | None:
        head = file.read(tarfile.BLOCKSIZE)
        if _starts_a_tar(head):
            return "none"
        file.seek(0)
        with suppress(*_STREAM_ERRORS):
            for magic, name in _MAGIC.items():
                if head.startswith(magic) and _starts_a_tar(
                    _UNPACKERS[name](file).read(tarfile.BLOCKSIZE)
                ):
                    return name
        return None

    def judge_stranger(self, file: BinaryIO, path: str, keep_damaged: bool) -> str | None:
        if path.endswith(".parquet"):  # img2dataset writes one beside each tar
            return None
        raise DataError(
            f"{path} is not a tar file, or its start is damaged",
            fix="name the tars alone, as in 'data/*.tar'; for TFRecords use `tarfold convert`",
        )

    def read(self, split: Split, reading: Reading) -> Iterator[Parsed]:
        with split.open() as file:
            for parsed in _samples(file, split, reading):
                if parsed.place.record % TOLD_EVERY == 0 and not file.closed:
                    reading.done = file.tell()
                yield parsed


def _samples(file: BinaryIO, split: Split, reading: Reading) -> Iterator[Parsed]:
    record: Record = {}
    key, size, place = None, 0, Place(split.path, 0, 0)
    skipped: list[str] = []

    def finished() -> Parsed:
        try:
            add_json_fields(record, reading.roles)
        except BadValueError as error:
            raise error.at(place) from None
        return Parsed(place, record, dump(record), split.origin)

    try:
        for info, data in _files(_UNPACKERS[split.compression](file)):
            name = info.name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
            match = _NAME.fullmatch(name)
            if not match or _METADATA.match(name):
                skipped.append(name)
                continue
            if match[1] != key:
                if record:
                    yield finished()
                place = Place(split.path, place.record + 1 if record else 0, info.offset)
                key, size, record = match[1], 0, {(KEY, False): Value("bytes", [match[1].encode()])}
            size += len(data)
            if (match[2].lower(), False) in record or size > MAX_RECORD:
                raise _DamageError(f"{name!r} is repeated, or its sample is over 1 GiB")
            record[match[2].lower(), False] = Value("member", [data])
        if record:
            yield finished()
    except (_DamageError, tarfile.TarError, *_STREAM_ERRORS) as error:
        # The sample under way may lack members, so it counts as lost.
        if reading.lost is None:
            raise DataError(
                f"{split.path} is damaged in or after sample {place.record}, at byte "
                f"{place.offset}: {error}",
                fix="copy the file again, or pass --skip-corrupt to lose the rest of it",
            ) from None
        reading.lost.append(Loss(split.path, place.record, place.offset, None, None, str(error)))
    if skipped:
        warning = f"skipped {len(skipped)} in {split.path} (no KEY.SUFFIX): {some(skipped)}"
        reading.warnings.append(warning)


def _starts_a_tar(block: bytes) -> bool:
    try:
        return bool(tarfile.TarInfo.frombuf(block, "utf-8", "replace"))
    except tarfile.HeaderError:
        return block == bytes(tarfile.BLOCKSIZE)  # a tar of nothing


def _files(stream: Any) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """Yield a tar's files. A cut or broken header is an error, where `tarfile` would just end."""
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


def add_json_fields(record: Record, roles: Sequence[str]) -> None:
    """Add the field a.b of the member "json" as a feature, if a role is "json.a.b"."""
    for role in roles:
        member, found, path = role.partition("json.")
        value = record.get((member + "json", False))
        if found and value and value.type == "member" and (role, False) not in record:
            with suppress(KeyError, TypeError, ValueError):  # then the record lacks the feature
                field = json.loads(value.items[0])
                for name in path.split("."):
                    field = field[name]
                record[role, False] = to_value(role, field, floats="double")
