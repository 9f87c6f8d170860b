"""Values that one step of a conversion leaves in a work folder for another, or for the next run."""

import dataclasses
import importlib
import io
import pickle
from functools import cache
from pathlib import Path
from typing import Any

import xxhash

from tarfold.shards.errors import TarfoldError
from tarfold.shards.places import Folder
from tarfold.shards.storage import MissingFileError

#: A work folder may come from anywhere, so a note can make these and tarfold's own values, and
#: can run nothing.
_HARMLESS = {
    "builtins": {"bytearray"},
    "collections": {"Counter"},
    "numpy": {"dtype", "ndarray"},
    **{
        f"numpy.{core}.{module}": names
        for core in ("core", "_core")
        for module, names in (
            ("multiarray", {"_reconstruct", "scalar"}),
            ("numeric", {"_frombuffer"}),
        )
    },
    "pyarrow.lib": {
        *("_reconstruct_table", "_restore_array", "chunked_array", "field", "py_buffer", "schema"),
        *("type_for_alias", "binary", "decimal32", "decimal64", "decimal128", "decimal256"),
        *("dictionary", "duration", "large_list", "list_", "map_", "struct", "timestamp"),
    },
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _HARMLESS.get(module, ()):
            return super().find_class(module, name)
        if module.startswith(("tarfold.convert.", "tarfold.shards.")):
            found = getattr(importlib.import_module(module), name)
            is_own = isinstance(found, type) and found.__module__ == module
            if is_own and (
                dataclasses.is_dataclass(found) or issubclass(found, tuple | TarfoldError)
            ):
                return found
        raise pickle.UnpicklingError(f"a note cannot hold {module}.{name}")


def save_note(store: Folder, name: str, value: Any) -> None:
    data = pickle.dumps(value, 4)
    store.write(name, _checksum(data) + data)


def load_note(store: Folder, name: str) -> Any:
    """None if there is none that is whole, and of this very tarfold."""
    try:
        data = memoryview(store.read(name))
    except MissingFileError:
        return None
    if data[:8] != _checksum(data[8:]):
        return None
    return _Unpickler(io.BytesIO(data[8:])).load()


def _checksum(data: bytes | memoryview) -> bytes:
    return xxhash.xxh3_64_digest(data, _code_version())


@cache
def _code_version() -> int:
    """Installs from git all have one version number, so the source itself is hashed."""
    hasher = xxhash.xxh3_64()
    for package in ("tarfold.convert", "tarfold.shards"):
        for path in sorted(Path(importlib.import_module(package).__path__[0]).rglob("*.py")):
            hasher.update(path.read_bytes())
    return hasher.intdigest()
