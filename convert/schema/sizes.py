"""Estimating the room that records take in shards."""

import numpy as np
from numpy.typing import NDArray

from tarfold.convert.schema.infer import Schema
from tarfold.shards.arrays import Ints
from tarfold.shards.format import tar


def stored_sizes(schema: Schema, record_sizes: Ints) -> NDArray[np.float64]:
    """Estimate each sample's bytes in the tar: a share of the payload, and the mean overhead."""
    payload, overhead = _payload_and_overhead(schema)
    return record_sizes * (payload / max(int(record_sizes.sum()), 1)) + overhead


def stored_size(schema: Schema) -> float:
    """Estimate the bytes of all samples."""
    payload, overhead = _payload_and_overhead(schema)
    return payload + overhead * schema.records


def _payload_and_overhead(schema: Schema) -> tuple[float, float]:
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
