"""How long the caller waited for batches, and for which stage."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from tarfold import core

STORAGE, DECODING, TRANSFORM, TRANSFER = STAGES = "storage", "decoding", "transform", "transfer"
#: Below this share of the time spent waiting, the training step sets the pace.
_KEEPS_UP = 0.05


@dataclass
class Spent:
    """The seconds that went into some batches, summed over threads."""

    #: When their bytes had been fetched.
    fetched_at: float
    #: Only the stages' proportions count, so a few batches are enough. Reading a thread's CPU
    #: clock often gets it switched out while it holds the GIL.
    is_timed: bool
    _parts: list[tuple[str, float]] = field(default_factory=list)

    def decoding(self) -> AbstractContextManager[None]:
        """Time decoding in CPU seconds, so that waiting for the GIL does not count as it."""
        return self._timing(DECODING) if self.is_timed else nullcontext()

    def on(self, stage: str) -> AbstractContextManager[None]:
        """Time a stage inside `decoding` by the clock, since it may wait for things."""
        return self._timing(stage) if self.is_timed else nullcontext()

    @contextmanager
    def _timing(self, stage: str) -> Iterator[None]:
        start, cpu = time.perf_counter(), _cpu_seconds()
        yield
        cpu = _cpu_seconds() - cpu
        if stage == DECODING:
            self._parts.append((DECODING, cpu))
        else:
            self._parts += (stage, time.perf_counter() - start), (DECODING, -cpu)

    def add_to(self, seconds: dict[str, float]) -> None:
        while self._parts:
            stage, amount = self._parts.pop()
            seconds[stage] += amount


def _cpu_seconds() -> float:
    """Return this thread's CPU time, with what the core's threads have done for it."""
    return time.thread_time() + (core.native.delegated_seconds() if core.is_native else 0)


class Meter:
    """Adds up how long the caller waited for each stage during one pass."""

    def __init__(self, threads: int, is_remote: bool, core_advice: str = "") -> None:
        self._threads, self._is_remote, self._core_advice = threads, is_remote, core_advice
        self._busy = dict.fromkeys(STAGES, 0.0)
        self._samples = 0
        self._start = self._end = self._waited = self._for_storage = self._for_first = 0.0
        self._chunk: float | None = None
        self._is_late = False

    def record(self, asked_at: float, spent: Spent, samples: int) -> None:
        self._end = time.perf_counter()
        wait, delay = self._end - asked_at, max(spent.fetched_at - asked_at, 0)
        if self._chunk is None:
            self._start, self._for_first = asked_at, wait
        elif spent.fetched_at != self._chunk:
            # It was read while the last chunk was decoded. If it is late, storage sets the pace,
            # and faster decoding would gain nothing.
            self._is_late = delay > 0 and self._threads > 0
        self._chunk = spent.fetched_at
        self._for_storage += wait if self._is_late else delay
        self._waited += wait
        self._samples += samples
        spent.add_to(self._busy)

    def summary(self) -> dict[str, Any]:
        seconds = self._end - self._start
        busy = {stage: max(amount, 0) for stage, amount in self._busy.items()}
        share = (self._waited - self._for_storage) / (sum(busy.values()) or 1)
        stages = {stage: amount * share for stage, amount in busy.items()}
        stages[STORAGE] = self._for_storage
        waited_share = self._waited / seconds if seconds else 0.0
        limit = max(STAGES, key=stages.__getitem__) if waited_share > _KEEPS_UP else None
        return {
            "samples": self._samples,
            "seconds": seconds,
            "samples_per_second": self._samples / seconds if seconds else 0.0,
            "waited": self._waited,
            "waited_share": waited_share,
            "waited_for": stages,
            "limit": limit,
            "advice": self._advice(limit) if self._samples else "no batch has been taken yet",
        }

    def _advice(self, limit: str | None) -> str:
        if limit is None:
            return "the loader keeps up: the training step sets the pace"
        fewer = "features=[...] to leave out what is not used"
        advice = {
            STORAGE: "Dataset(url, cache='memory') or a cache folder, a bucket in this region"
            if self._is_remote
            else "a faster disk, Dataset(url, cache='memory') if it is a network disk",
            DECODING: f"a smaller image_size, Cache(decoded=True) for images, more CPUs and "
            f"threads= (now {self._threads})",
            TRANSFORM: "augment= for torchvision's steps, processes=N if the transform is Python "
            "code, a batch_transform in place of one per sample, or doing that work on the device",
            TRANSFER: "making floats on the device, as augment= does if no transform follows",
        }[limit]
        if limit != TRANSFORM:
            advice += f", or {fewer}"
        if self._for_first > self._waited / 2:
            advice += "; persistent=True hides the wait for an epoch's first batch"
        if limit == DECODING and self._core_advice:
            return f"try {self._core_advice}"
        return f"try {advice}"
