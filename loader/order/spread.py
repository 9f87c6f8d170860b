"""Order 2: a tape for data that may be sorted, as datasets that lie one after the other are.

The view is cut into equal *strata*. The tape is made of *rounds*, each of which has one run of
neighbours from every stratum. Within a round, eight runs from all over the view are dealt out in
turn. So a column has a part of each, and its shuffle changes the mix from step to step.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tarfold.loader.order.tape import Tape
from tarfold.shards.arrays import Ints
from tarfold.shards.hashing import permute, scramble

#: How many runs are dealt out in turn.
_LANES = 8
#: Which of its strata each lane takes next. Any two turns in a row are far apart.
_TURNS = np.array([0, 2, 1, 3])
_STRATA = _LANES * len(_TURNS)


@dataclass(frozen=True)
class SpreadTape(Tape):
    """A tape on which any stretch has samples from all over the view."""

    number: ClassVar[int] = 2

    def at(self, epoch: int, places: Ints) -> Ints:
        _, shift, key = self._turns(epoch)
        stratum_size, run = self.samples // _STRATA, 2 * self.window_steps
        whole, rest = divmod(stratum_size, run)
        rounds, within = np.divmod(places, _STRATA * run)
        is_whole = rounds < whole  # the last round has what is left of each stratum

        turn, within = np.divmod(within, _LANES * np.where(is_whole, run, max(rest, 1)))
        offset, lane = np.divmod(within, _LANES)
        stratum = lane * len(_TURNS) + _TURNS[turn % len(_TURNS)]
        runs = rounds.copy()
        if whole:
            distinct, which = np.unique(rounds[is_whole], return_inverse=True)
            starts = (scramble(key, np.arange(_STRATA)) % np.uint64(whole)).astype(np.int64)
            runs[is_whole] = (
                permute(key, distinct, whole)[which] + starts[stratum[is_whole]]
            ) % whole

        samples = stratum * stratum_size + runs * run + offset
        # The few samples that fill no stratum come last.
        shifted: Ints = np.where(places < _STRATA * stratum_size, samples, places) + shift
        return shifted % self.samples


TAPES = {tape.number: tape for tape in (Tape, SpreadTape)}
