"""Calling a user's transform, in the loader's threads or in worker processes."""

import inspect
import io
import os
import pickle
import random
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
import xxhash

from tarfold.shards.copying import dump_function, pickle_function
from tarfold.shards.errors import UsageError
from tarfold.shards.workers import Workers

Values = dict[str, Any]

#: In a worker: the transforms that it has been sent, by their hashes.
_received: dict[int, "Transform"] = {}
_MOST_RECEIVED = 8


class Call(NamedTuple):
    """The input of one call of a transform."""

    values: Values
    seed: int
    #: The sample's row, or the batch's step.
    number: int


@dataclass(frozen=True)
class Transform:
    """A function from dict to dict, which gets a generator if it has a parameter `rng`."""

    function: Callable[..., Any]
    option: str
    takes_rng: bool

    @classmethod
    def of(cls, function: Callable[..., Any] | None, option: str) -> "Transform | None":
        if function is None:
            return None
        if not callable(function):
            raise UsageError(f"{option} must be a function from dict to dict, not {function!r}")
        target = function.forward if isinstance(function, torch.nn.Module) else function
        try:
            return cls(function, option, "rng" in inspect.signature(target).parameters)
        except (TypeError, ValueError):  # some built-in functions have no signature
            return cls(function, option, False)

    def __call__(self, calls: Sequence[Call]) -> list[Values]:
        return [self.apply(call) for call in calls]

    def apply(self, call: Call) -> Values:
        options = {"rng": np.random.default_rng(call.seed)} if self.takes_rng else {}
        try:
            result = self.function(call.values, **options)
        except StopIteration as error:  # which would pass for the end of the epoch
            raise RuntimeError(f"{self.option} raised StopIteration") from error
        except Exception as error:
            what = "sample" if self.option == "transform" else "step"
            error.add_note(f"in the {self.option} of {what} {call.number}")
            raise
        if not isinstance(result, Mapping):
            raise UsageError(
                f"{self.option} must return a dict, not {type(result).__name__}",
                fix="end it with `return sample`, or `return batch`",
            )
        return dict(result)


Apply = Callable[[Sequence[Call]], list[Values]]


def snapshot(transforms: Sequence[Transform | None]) -> bytes | None:
    """Return bytes that change when the transforms do, or None if there can be none."""
    if not any(transforms):
        return b""
    pickled = pickle_function(transforms)
    return pickled and xxhash.xxh3_128_digest(pickled)


class Processes:
    """A loader's workers. They take seconds to import torch, so they serve all of its passes."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._workers: Workers | None = None
        self._starting = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Processes, (self.count,)

    def carry(self, transform: Transform | None) -> Apply | None:
        """Return a function that calls the transform, as it is now, in the workers."""
        if transform is None or not self.count:
            return transform
        sent, started, pid = _pickled(transform), self._running(), os.getpid()

        def apply(calls: Sequence[Call]) -> list[Values]:
            nonlocal sent
            key, pickled = sent
            workers = started if os.getpid() == pid else self._running()
            if results := workers.call(_apply, key, None, calls):
                return results
            try:  # since that worker lacks the transform
                return workers.call(_apply, key, pickled, calls)
            except _CopyError as error:
                sent = _pickled(transform, error)
                return workers.call(_apply, *sent, calls)

        return apply

    def _running(self) -> Workers:
        with self._starting:
            if self._workers is None or not self._workers.are_usable:
                if self._workers:
                    self._workers.close()
                self._workers = Workers(self.count, __name__)
                weakref.finalize(self, self._workers.close)
            return self._workers


class _CopyError(UsageError):
    """A worker cannot unpickle a transform."""


def _pickled(transform: Transform, failure: Exception | None = None) -> tuple[int, bytes]:
    """Pickle a transform with the user's modules, or after a `failure` without. Also hash it."""
    try:
        dump = cloudpickle.dump if failure else dump_function
        dump(transform, file := io.BytesIO())
    except Exception as error:  # each object refuses to be pickled in a way of its own
        if failure is None:
            return _pickled(transform, error)
        raise UsageError(
            f"{transform.option} cannot be sent to other processes: {error}",
            fix="make such objects inside the function, or leave out processes=",
        ) from error
    if failure:
        warnings.warn(
            f"the modules that {transform.option} uses cannot be copied ({failure}), so processes "
            "import them anew, without what this program has set in them; make such objects "
            "inside the function, or leave out processes=",
            stacklevel=1,
        )
    return xxhash.xxh3_128_intdigest(file.getvalue()), file.getvalue()


def _apply(key: int, pickled: bytes | None, calls: Sequence[Call]) -> list[Values]:
    """Apply a transform in a worker. Returns [] if that lacks it, so that the caller sends it."""
    if key not in _received:
        if pickled is None:
            return []
        if len(_received) == _MOST_RECEIVED:
            del _received[next(iter(_received))]
        try:
            _received[key] = pickle.loads(pickled)
        except Exception as error:
            raise _CopyError(f"a process cannot load the transform: {error!r}") from error
    results = []
    for call in calls:
        # One call runs at a time here, so the global generators can be as repeatable as `rng`.
        random.seed(call.seed)
        np.random.seed(divmod(call.seed, 2**32))
        torch.default_generator.manual_seed(call.seed)
        results.append(_received[key].apply(call))
    return results
