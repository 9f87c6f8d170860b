"""`tarfold inspect`, for a converted dataset or for TFRecords."""

import argparse
import json
import os
from dataclasses import asdict
from typing import Any

from tarfold.cli.summary import feature_json, fold_counts, summary
from tarfold.shards.errors import needs_extra
from tarfold.shards.manifest import MANIFEST, UNLABELLED, Manifest, read_manifest
from tarfold.shards.storage import open_store


def run(args: argparse.Namespace) -> None:
    place = args.sources[0].removesuffix(f"/{MANIFEST}")
    if len(args.sources) == 1 and _is_dataset(place):
        manifest = read_manifest(open_store(place))
        print(json.dumps(_as_json(manifest), indent=2) if args.json else summary(manifest, place))
        return
    # Looking at a dataset takes none of what converting does.
    with needs_extra("convert"):
        from tarfold.cli.inspect_records import inspect_records
    inspect_records(args)


def _is_dataset(place: str) -> bool:
    """Other programs write a manifest.json beside their TFRecords too, but no index folder."""
    folder = os.path.expanduser(place)
    is_local = os.path.isfile(f"{folder}/{MANIFEST}") and os.path.isdir(f"{folder}/index")
    return is_local or "://" in place


def _as_json(manifest: Manifest) -> dict[str, Any]:
    sizes, cells = fold_counts(manifest)
    positions = range(len(manifest.classes))
    return {
        "records": manifest.samples,
        "bytes": sum(shard.tar.size for shard in manifest.shards),
        "shards": len(manifest.shards),
        "features": {feature.name: feature_json(feature) for feature in manifest.features},
        "label": manifest.label,
        "id": manifest.id,
        "classes": manifest.classes,
        "folds": [
            {"samples": sizes[fold], "class_counts": [cells[at, fold] for at in positions]}
            for fold in range(manifest.num_folds)
        ],
        "unlabelled": sizes[UNLABELLED],
        "lost": [asdict(loss) for loss in manifest.lost],
        "fingerprint": manifest.fingerprint,
    }
