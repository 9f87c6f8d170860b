"""Decoding a sound: all of it or a clip, at its own rate or at another."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.arguments import switch, wrong
from tarfold.shards.arrays import ceil_div
from tarfold.shards.errors import UsageError, needs_extra
from tarfold.shards.format.features import Feature
from tarfold.shards.reading.raw import SoundOpener

Sound = NDArray[Any]
_LONGEST_CLIP = 86_400
#: Sounds whose lengths differ by at most so many seconds, or this share, are one recording.
_SLACK_SECONDS, _SLACK_SHARE = 0.5, 0.1
#: Of the filter's sinc, on either side.
_ZERO_CROSSINGS = 16


@dataclass(frozen=True)
class Clip:
    """A part of each sound. Only that is decoded, and a shorter sound is padded.

    >>> Loader(train, 32, shuffle=True, clip=Clip(5), sample_rate=32_000)

    Args:
        random: From a seeded place, which differs in each epoch; otherwise from the start.
    """

    seconds: float
    random: bool = True

    def __post_init__(self) -> None:
        switch("random", self.random)
        if not (isinstance(self.seconds, Real) and 0 < self.seconds <= _LONGEST_CLIP):
            raise wrong("seconds", f"above 0 and up to {_LONGEST_CLIP:,}", self.seconds)

    def _frames(self, rate: int) -> int:
        return max(round(self.seconds * rate), 1)


class Duration(NamedTuple):
    """A sound's length, in frames at its own rate."""

    frames: int
    rate: int

    @property
    def seconds(self) -> float:
        return self.frames / self.rate


@dataclass(frozen=True)
class SoundOptions:
    """A loader's `clip` and `sample_rate`. With neither, sounds stay as they are."""

    clip: Clip | None = None
    rate: int | None = None
    #: By a feature's key, the channels that all of its sounds get.
    channels: Mapping[str, int] = field(default_factory=dict)

    @property
    def is_on(self) -> bool:
        return bool(self.clip or self.rate)

    @property
    def is_random(self) -> bool:
        return bool(self.clip and self.clip.random)

    def delivered(self, feature: Feature) -> Feature:
        """Describe a feature as it is after decoding."""
        if not self.is_on or feature.content != "audio":
            return feature
        rates, (frames, channels) = feature.sample_rates, feature.item_shape
        if len(rates) > 1 and not self.rate:
            raise UsageError(
                f"clips of {feature.key!r} would differ in length, since its sounds differ in rate",
                found=feature.describe(),
                fix=f"sample_rate={max(rates)}",
            )
        rate = self.rate or rates[0]
        longest = self.clip._frames(rate) if self.clip else self.frames(frames, min(rates))
        return replace(feature, shape=((0, longest), (channels, channels)), sample_rates=(rate,))

    def frames(self, frames: int, own_rate: int) -> int:
        """Count the frames that a sound has after decoding."""
        rate = self.rate or own_rate
        whole = ceil_div(frames * rate, own_rate)
        return min(whole, self.clip._frames(rate)) if self.clip else whole

    def length(self, feature: Feature, frames: int, own_rate: int) -> int:
        """Count a sound's frames after decoding, up to this feature's room in a batch."""
        return self.frames(frames if self.clip else min(frames, feature.item_shape[0]), own_rate)

    def decode(
        self, opener: SoundOpener, feature: Feature, seed: int, beside: Sequence[Duration]
    ) -> Sound:
        """Decode to [frames, channels] from -1 to 1, as `tf.audio.decode_wav` does.

        `beside` has the durations of the sample's sounds, if it has several.
        """
        with opener() as file:
            own = Duration(file.frames, file.rate)
            frames = self.length(feature, *own)
            if frames < self.frames(*own):
                _warn_of_old_lengths(feature)
            start = self._start(own, beside, seed) if self.is_random else 0
            sound = file.read(start, self._needed(own, frames), feature.dtype)
        if self.rate not in (None, own.rate) and len(sound):
            sound = _resampled(sound, own.rate, self.rate or 0)[:frames]
        return with_channels(sound, self.channels[feature.key]) if self.is_on else sound

    def _needed(self, sound: Duration, frames: int) -> int:
        """Count the sound's own frames that give so many after resampling."""
        return min(ceil_div(frames * sound.rate, self.rate or sound.rate), sound.frames)

    def _start(self, own: Duration, beside: Sequence[Duration], seed: int) -> int:
        """Draw a clip's first frame, at a time where all sounds of its recording have a frame."""
        sounds = _recording_of(own, beside)
        ticks_per_second = math.gcd(*(one.rate for one in sounds))
        latest = min(
            (one.frames - self._needed(one, self.frames(*one))) * ticks_per_second // one.rate
            for one in sounds
        )
        return seed % (latest + 1) * own.rate // ticks_per_second

    def silence(self, feature: Feature) -> Sound:
        """Stand in for a sound that cannot be decoded. The shortest fits any padding."""
        shortest, channels = feature.shape[0][0], feature.item_shape[1]
        if self.is_on:
            shortest = self.frames(shortest, max(feature.sample_rates))
            channels = self.channels[feature.key]
        shape = max(shortest, 1), channels
        return np.zeros(shape, feature.dtype)


def with_channels(sound: Sound, channels: int) -> Sound:
    """Put a mono sound on so many channels, and fill any other up with silent ones."""
    if (found := sound.shape[1]) == channels:
        return sound
    if found == 1:
        return sound.repeat(channels, 1)
    return np.pad(sound, [(0, 0), (0, channels - found)])


def _recording_of(own: Duration, beside: Sequence[Duration]) -> list[Duration]:
    """Group a sample's sounds by length, from the shortest on, and return this one's group.

    Were all in one, a short sound would keep the clips of a long one near its start.
    """
    group: list[Duration] = []
    for one in sorted({own, *beside}, key=lambda one: (one.seconds, one.rate)):
        shortest = group[0].seconds if group else one.seconds
        if one.seconds - shortest > max(_SLACK_SECONDS, _SLACK_SHARE * shortest):
            if own in group:
                break
            group = []
        group.append(one)
    return group


def _warn_of_old_lengths(feature: Feature) -> None:
    warnings.warn(
        f"sounds of {feature.key!r} are cut to {feature.item_shape[0]:,} frames, since an earlier "
        "tarfold measured them too short; `tarfold reshard DATASET -o OUT` measures them again",
        stacklevel=1,
    )


def _resampled(sound: Sound, old: int, new: int) -> Sound:
    with needs_extra("torch"):
        from scipy.signal import resample_poly
    up, down = new // math.gcd(old, new), old // math.gcd(old, new)
    resampled: Sound = resample_poly(sound, up, down, window=_filter(max(up, down), sound.dtype))
    return resampled


@cache  # since it takes longer to design than to apply
def _filter(factor: int, dtype: np.dtype[Any]) -> Sound:
    from scipy.signal import firwin

    taps: Sound = firwin(2 * _ZERO_CROSSINGS * factor + 1, 0.95 / factor, window=("kaiser", 8))
    return taps.astype(dtype)
