"""Reading a TensorFlow Datasets folder's description: features.json and dataset_info.json.

features.json has had three forms: classes with their arguments, classes with a protobuf as JSON,
and one protobuf as JSON. See tensorflow_datasets/core/features/feature.py.
"""

import json
import math
import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tarfold.convert.records.marks import Mark
from tarfold.convert.sources.description import Description
from tarfold.shards.errors import DataError, StorageError
from tarfold.shards.format import MAX_AXES
from tarfold.shards.records.layouts import BITS, PNG, RAGGED, SHAPED, WAV, ZLIB
from tarfold.shards.records.specs import DTYPES, Spec
from tarfold.shards.storage.places import open_store
from tarfold.shards.storage.store import MissingFileError, Store
from tarfold.shards.tables.read import decoded

INFO, FEATURES = "dataset_info.json", "features.json"
_LABELS = ".labels.txt"
_SPLIT = re.compile(r"[^-]+-(.+?)\.(?:tfrecord|array_record)(-\d+-of-\d+)?")
#: The keys under which a feature has its arguments, in any of the forms.
_CONTENTS = (
    *("featuresDict", "sequence", "tensor", "image", "video", "audio", "classLabel"),
    *("boundingBox", "text", "translation", "content", "jsonFeature"),
)


def tfds_split(path: str) -> str | None:
    """Return the split that a file's name gives, as in mnist-test.tfrecord-00000-of-00001."""
    match = _SPLIT.fullmatch(os.path.basename(path))
    return match[1] if match else None


def is_tfds_file(path: str) -> bool:
    """Say whether a file is one of those in which TFDS describes its records."""
    return os.path.basename(path) in (INFO, FEATURES) or path.endswith(_LABELS)


def has_description(folder: str) -> bool:
    """Say whether a folder has what TFDS writes beside its records."""
    with suppress(DataError, StorageError):
        info, features = (_json(open_store(folder), name) for name in (INFO, FEATURES))
        return bool(
            info.keys() & {"splits", "supervisedKeys", "fileFormat"}
            or features.keys() & {"pythonClassName", "content"}
        )
    return False


def read_description(folder: str) -> Description:
    """Interpret the description in a folder."""
    store = open_store(folder)
    info, features = _json(store, INFO), _json(store, FEATURES)
    if not (info or features):
        raise DataError(f"{folder} has no {FEATURES} and no {INFO}", fix="leave out --tfds")
    walker, tree = _FeatureWalker(store), features or info.get("features")
    try:
        key = _supervised_target(info.get("supervisedKeys", {}))
        if tree:
            walker.walk(tree, [], ())
        else:
            walker.found.warnings.append(f"{folder} has no {FEATURES}, so shapes stay as they are")
            walker.add_names([key] if key else [])
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        what = f"{store.url(FEATURES)} is not as TFDS writes it: {error!r}"
        raise DataError(what, fix="leave out --tfds") from None
    walker.found.label = key if key in walker.labels else None
    return walker.found


def _json(store: Store, name: str) -> dict[str, Any]:
    try:
        found = json.loads(store.read(name))
    except MissingFileError:
        return {}
    except (ValueError, RecursionError) as error:
        raise DataError(f"{store.url(name)} is no JSON: {error}", fix="copy it again") from None
    return found if isinstance(found, dict) else {}


def _supervised_target(keys: dict[str, Any]) -> str | None:
    items = keys.get("tuple", {}).get("items", ())
    key: str | None = items[1].get("featureKey") if len(items) > 1 else keys.get("output")
    return key


class _FeatureWalker:
    """Walks TFDS's tree of features, and collects their specs and class names in `found`."""

    def __init__(self, store: Store) -> None:
        self.found, self._store = Description(), store
        #: The features that can be a label.
        self.labels: set[str] = set()

    def walk(self, node: dict[str, Any], path: list[str], outer: tuple[int, ...]) -> None:
        """Add a feature. `outer` has the lengths of the sequences around it, with -1 for any."""
        kind = node.get("pythonClassName", node.get("type", "")).rpartition(".")[2]
        key = next((key for key in _CONTENTS if key in node), None)
        content, name = node.get(key or "") or {}, "/".join(path)
        content = content["json"] if key == "jsonFeature" else content
        content = json.loads(content) if isinstance(content, str) else content
        shape, dtype = _shape(content.get("shape")), content.get("dtype", "")
        if kind == "FeaturesDict" or key == "featuresDict":
            is_old = key == "content" and "proto_cls" not in node
            for child, inner in (content if is_old else content.get("features", {})).items():
                self.walk(inner, [*path, child], outer)
        elif kind in ("Sequence", "Dataset") or key == "sequence":
            self.walk(content["feature"], path, (*outer, int(content.get("length") or -1)))
        elif kind == "ClassLabel" or key == "classLabel":
            if len(outer) < 2:
                self.labels.add(name)
            self.add_names(path)
            self._add_spec(name, Spec("any"), outer)
        elif kind in ("Image", "LabeledImage", "Video") or key in ("image", "video"):
            has_colormap = content.get("useColormap", content.get("use_colormap"))
            is_mask = kind == "LabeledImage" or has_colormap
            spec = Spec("mask" if is_mask else "rgba" if shape[-1:] == (4,) else "image")
            if spec.meaning == "image" and shape[-1:] in ((1,), (3,)):
                spec = replace(spec, channels=shape[-1])
            spec = Spec("any", layout=(PNG,)) if dtype == "float32" else spec
            self._add_spec(name, spec, (*outer, -1) if "Video" in kind else outer)
        elif content.get("lazyDecode", content.get("lazy_decode")):
            self._add_spec(name, Spec("audio"), outer)
        elif kind == "BBoxFeature":
            self._tensor(name, (4,), "float32", "none", outer)
        elif dtype and (kind in ("Tensor", "Scalar", "Audio") or key in ("tensor", "audio")):
            self._tensor(name, shape, dtype, (content.get("encoding") or "none").lower(), outer)
            if not outer:
                self._add_sound(name, content, shape)
        elif kind == "TranslationVariableLanguages":
            for part in ("language", "translation"):
                self._add_spec("/".join([*path, part]), Spec("any"), (*outer, -1))
        elif kind == "Translation":
            for language in content.get("languages", ()):
                self._add_spec("/".join([*path, language]), Spec("any"), outer)
        elif kind == "Text" or key == "text":
            self._add_spec(name, Spec("any"), outer)
        else:
            self._leave(name, f"tarfold does not know the feature {kind or '?'}")

    def add_names(self, path: list[str]) -> None:
        file = "-".join(part.replace("/", ".") for part in path) + _LABELS
        with suppress(MissingFileError):
            lines = decoded(self._store.url(file), self._store.read(file), None, []).split("\n")
            self.found.names["/".join(path)] = tuple(filter(None, map(str.strip, lines)))
            self.labels.add("/".join(path))

    def _tensor(
        self, name: str, shape: tuple[int, ...], dtype: str, encoding: str, outer: tuple[int, ...]
    ) -> None:
        is_packed, packing = encoding in ("bytes", ZLIB), (ZLIB,) * (encoding == ZLIB)
        # Without an encoding, the innermost sequence is one more axis of the flat values.
        axes = shape if is_packed else (*outer[-1:], *shape) if len(outer) < 2 else (-1, *shape)
        if dtype in ("string", "object", "str"):
            if len(axes) > 1:
                warning = f"{name!r} is text with {len(axes)} axes, and stays flat"
                self.found.warnings.append(warning)
            self._add_spec(name, Spec("any"), outer, is_list=bool(axes))
        elif dtype not in DTYPES or not (is_packed or encoding == "none"):
            self._leave(name, f"tarfold cannot read {dtype} in the encoding {encoding!r}")
        elif is_packed and shape.count(-1) > 1 and len(outer) < 2:
            self._add_spec(name, Spec("any", dtype, shape, layout=(SHAPED, *packing)), outer)
        elif axes.count(-1) > 1 or 0 in axes or len(axes) > MAX_AXES:
            self._leave(name, "its values do not tell its shape")
        elif is_packed or len(axes) > 1 or dtype in ("bool", "uint64"):
            layout = (BITS,) if dtype == "uint64" and not is_packed else packing
            spec = Spec("array", dtype, axes, layout=layout)
            self._add_spec(name, spec, outer, is_list=is_packed and bool(outer))
        else:
            self._add_spec(name, Spec("any"), outer, is_list=bool(axes))
        if not (axes or outer or is_packed) and dtype not in ("string", "uint64"):
            self.labels.add(name)

    def _add_sound(self, name: str, content: dict[str, Any], shape: tuple[int, ...]) -> None:
        """Note how to make sounds of a tensor, if it has a rate, as only `Audio` does."""
        rate = int(content.get("sampleRate") or content.get("sample_rate") or 0)
        channels = math.prod(shape[1:])
        if 0 < rate < 2**20 and 0 < channels < 2**8:
            layout = (WAV, str(rate))
            self.found.sounds[name] = Spec("audio", shape=(-1, channels), layout=layout)

    def _add_spec(
        self, name: str, spec: Spec, outer: tuple[int, ...], is_list: bool | None = None
    ) -> None:
        """Add what a feature holds. Unless `is_list` says, it is a list if it is in a sequence."""
        if len(outer) > 2:
            self._leave(name, "it lies in more than two sequences")
            return
        if outer if is_list is None else is_list:
            self.found.marks[name, len(outer) == 2] = Mark.LIST
        if len(outer) == 2 or spec != Spec("any"):
            layout = (RAGGED, *spec.layout) if len(outer) == 2 else spec.layout
            self.found.specs[name] = replace(spec, layout=layout, is_hint=True)

    def _leave(self, name: str, why: str) -> None:
        self.found.warnings.append(f"{name!r} stays as the records have it: {why}")


def _shape(shape: Any) -> tuple[int, ...]:
    axes = shape.get("dimensions", ()) if isinstance(shape, dict) else shape or ()
    return tuple(-1 if axis is None else int(axis) for axis in axes)
