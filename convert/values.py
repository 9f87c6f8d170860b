"""A record's features as the values that the schema says they are."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tarfold.convert.example import Record, is_present
from tarfold.convert.specs import Spec, as_arrays
from tarfold.convert.tensor import parse_tensor
from tarfold.shards.schema import Feature


class Interpreter:
    def __init__(self, features: Sequence[Feature], specs: Mapping[str, Spec]) -> None:
        self._specs = specs
        self._features = {
            (feature.source_name, feature.steps is not None): (number, feature)
            for number, feature in enumerate(features)
        }

    def values(self, record: Record) -> Iterator[tuple[int, Feature, Any, list[int] | None]]:
        """(number, feature, flat items, steps) of each feature present, in the schema's order.

        The items are an array for numbers and for arrays of one shape, and otherwise a list.
        """
        for key in sorted(record):
            value = record[key]
            if key not in self._features or not is_present(value):
                continue
            number, feature = self._features[key]
            items = value.items
            if feature.content == "number":
                items = np.asarray(items, feature.dtype)
            elif feature.content == "text":
                items = [item.decode() for item in items]
            elif feature.content != "array":
                items = list(items)
            else:
                spec = self._specs.get(feature.source_name)
                if spec and spec.meaning == "array":
                    value = as_arrays(feature.name, spec, value)
                    items = list(value.items)
                elif value.type != "array":
                    items = [parse_tensor(item) for item in items]
                if feature.storage == "packed":
                    items = np.array(items, feature.dtype).reshape(-1, *feature.item_shape)
            yield number, feature, items, value.steps

    def sample(self, record: Record) -> dict[str, Any]:
        """What `Dataset(decode=False)[i]` gives, with arrays that the caller may change."""
        return {
            feature.name: feature.nest(_writable(items), steps)
            for _, feature, items, steps in self.values(record)
        }


def _writable(items: Any) -> Any:
    if isinstance(items, list):
        return [_writable(item) for item in items]
    return items.copy() if isinstance(items, np.ndarray) and not items.flags.writeable else items
