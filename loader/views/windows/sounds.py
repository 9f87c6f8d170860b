"""The cutter of a sound, whose steps are its frames."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.decode.sounds import with_channels
from tarfold.loader.prefetch.threads import thread_pools
from tarfold.loader.views.found import RECORDS_AT_ONCE, FoundRecords
from tarfold.loader.views.selection import Selection
from tarfold.loader.views.windows.cutters import (
    Adder,
    Cutter,
    WindowValues,
    cut_numbers,
)
from tarfold.loader.views.windows.offsets import Coverage, Offsets, Windows
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import DataError, UsageError
from tarfold.shards.format.features import Feature
from tarfold.shards.format.sounds import OpenSound
from tarfold.shards.reading.members import Members
from tarfold.shards.reading.ragged import Even
from tarfold.shards.reading.reader import KeptImages
from tarfold.shards.reading.sound_files import SoundFile
from tarfold.shards.reading.stretches import StretchReader

#: Files are fetched ahead, so many at a time, until they take so many bytes. Of the others, a few
#: are kept once they have been used.
_FILES_AT_ONCE, _BYTES_AHEAD, _FILES_KEPT = 16, 2**28, 4


@dataclass(frozen=True)
class SoundCutter(Cutter):
    """Gives each window as a sound of its own, which is decoded when its batch is built."""

    #: That of all sounds in the view, and their lengths.
    rate: int
    frames: Ints

    @classmethod
    def of(cls, source: Feature, offsets: Offsets, selection: Selection) -> "SoundCutter":
        """Measure a view's sounds, which must have one rate."""
        if not selection.decodes:
            raise UsageError(f"windows of the sound {source.name!r} need decode=True")
        frames, rates = _measured(source, selection).T
        found = np.unique(rates[frames > 0]).tolist()
        if len(found) > 1:
            raise UsageError(
                f"the sounds of {source.name!r} differ in rate, so windows would differ in time",
                found=f"{', '.join(map(str, found))} Hz",
                fix=f"select each rate's by table([{f'{source.key}.rate'!r}]), cut those, and load "
                "each view, or their mix, with sample_rate=",
            )
        return cls(source, offsets, [*found, *source.sample_rates][0], frames)

    def lengths(self, selection: Selection) -> Ints:
        return self.frames

    def wasted_bytes(self, records: FoundRecords) -> int:
        reader = records.reader_of(self.source, records.lengths)
        return reader.wasted_bytes(0) or SoundFile(reader.blocks(0)).held_bytes

    def fetch(self, records: FoundRecords, windows: Windows, kept: KeptImages | None) -> Adder:
        files = _SoundFiles(records.reader_of(self.source, records.lengths))
        files.fetch(list(dict.fromkeys(windows.records.tolist())), records.pool)
        no_sources, channels = records.no_sources, self.source.item_shape[1]

        @contextmanager
        def opened(at: int) -> Iterator[_WindowSound]:
            with files[int(windows.records[at])].open() as sound:
                yield _WindowSound(sound, windows[at : at + 1], self.offsets, channels)

        def add(cut: WindowValues, some: slice) -> None:
            openers = [partial(opened, at) for at in range(len(windows))[some]]
            if self.offsets.has_axis:
                cut.sounds[self.feature.stem] = list(openers)
                counts = np.ones(len(openers), np.int64)
                cut.members[self.source.name] = Members.blank(no_sources, len(openers)), counts
                return
            values = np.zeros((len(openers), self.source.step_values), self.source.dtype)
            for row, opener, record in zip(values, openers, windows.records[some], strict=True):
                with (
                    _naming(self.source, records.selection, records.positions[record]),
                    opener() as sound,
                ):
                    (frame,) = sound.read(0, 1, self.source.dtype)
                row[:] = frame
            cut.numbers[self._column] = Even(values.reshape(-1), values.shape[1])

        return add

    def _described(self, plain: Feature) -> Feature:
        plain, most = replace(plain, length=(1, 1), is_list=False), self.source.item_shape[1]
        if self.offsets.has_axis:
            return replace(plain, shape=(self._width, (most, most)), sample_rates=(self.rate,))
        plain = replace(plain, content="array", storage="inline", formats=(), sample_rates=())
        return replace(plain, shape=((most, most),))


class _SoundFiles:
    """Some records' sounds. The first are fetched ahead, and the others when they are used."""

    def __init__(self, reader: StretchReader) -> None:
        self._reader, self._ahead = reader, dict[int, SoundFile]()
        self._load = lru_cache(_FILES_KEPT)(lambda record: SoundFile(reader.blocks(record)))

    def __getitem__(self, record: int) -> SoundFile:
        return self._ahead.get(record) or self._load(record)

    def fetch(self, records: list[int], pool: Executor) -> None:
        held = 0
        while (some := records[len(self._ahead) :][:_FILES_AT_ONCE]) and held < _BYTES_AHEAD:
            files = list(pool.map(SoundFile, list(map(self._reader.blocks, some))))
            self._ahead.update(zip(some, files, strict=True))
            held += sum(file.held_bytes for file in files)


@dataclass(frozen=True)
class _WindowSound:
    """One window of an open sound."""

    sound: OpenSound
    window: Windows
    offsets: Offsets
    channels: int

    @property
    def frames(self) -> int:
        return len(self.offsets)

    @property
    def rate(self) -> int:
        return self.sound.rate

    def read(self, start: int, count: int, dtype: str | None) -> NDArray[Any]:
        coverage = Coverage.of(self.window, np.array([self.offsets.hull]))
        _, (first,), (frames,) = coverage.stretches
        steps = self.sound.read(int(first), int(frames), dtype)
        if len(steps) < frames:  # an MP3's tag may count a block more than it has
            steps = np.pad(steps, [(0, frames - len(steps)), (0, 0)])
        cut = cut_numbers(steps, coverage, self.window, self.offsets)[0, start : start + count]
        return with_channels(cut, self.channels)


@contextmanager
def _naming(feature: Feature, records: Selection, position: int) -> Iterator[None]:
    """Turn a decoder's error into one that names the record at this position."""
    try:
        yield
    except (RuntimeError, ValueError) as cause:
        where = records.reader.stored.describe(int(records.rows.at(np.array(position))))
        what = f"cannot decode {feature.name!r} of {where}: {cause}"
        raise DataError(what, fix="leave that record out with select") from cause


def _measured(feature: Feature, selection: Selection) -> Ints:
    """Return each sound's frames and rate. Of a long WAV or FLAC, only the start is read."""
    found = np.zeros((len(selection), 2), np.int64)
    has_sound = np.flatnonzero(selection.presence(feature))

    def measure(position: int, blocks: Members) -> None:
        with _naming(feature, selection, position), SoundFile(blocks).open() as sound:
            sound.require_unbroken()
            found[position] = sound.frames, sound.rate

    with thread_pools(read=selection.reader.store.concurrency) as (pool,):
        for start in range(0, len(has_sound), RECORDS_AT_ONCE):
            positions = has_sound[start : start + RECORDS_AT_ONCE]
            ones = np.ones_like(positions)
            records = FoundRecords.of(selection, positions, ones, [feature.name], pool)
            reader = records.reader_of(feature, ones)
            for first in range(0, len(positions), _FILES_AT_ONCE):
                some = range(len(positions))[first : first + _FILES_AT_ONCE]
                list(pool.map(measure, positions[some], list(map(reader.blocks, some))))
    return found
