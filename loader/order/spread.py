"""Order 2: a tape for data that may be sorted, as datasets that lie one after the other are.

The view is cut into equal *strata*. The tape is made of *rounds*, each of which has one run of
neighbours from every stratum, dealt out in turn. So a column has samples from all over the view,
and its shuffle changes the mix from step to step. With ten classes in sorted order, fewer than one
batch of 64 in a million has under eight of them.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tarfold.loader.order.tape import COLUMN_BYTES, Tape
from tarfold.shards.arrays import Ints
from tarfold.shards.hashing import permute, scramble

_STRATA = 32
#: The most steps of a chunk. A compressed file is read from restart points, which are far apart.
_MOST_STEPS, _MOST_STEPS_COMPRESSED = 256, 2048


@dataclass(frozen=True)
class SpreadTape(Tape):
    """A tape on which any stretch has samples from all over the view."""

    number: ClassVar[int] = 2
    is_compressed: bool = False

    @property
    def chunk_steps(self) -> int:
        most = _MOST_STEPS_COMPRESSED if self.is_compressed else _MOST_STEPS
        return min(max(COLUMN_BYTES // self.sample_bytes, 4), most)

    def at(self, epoch: int, places: Ints) -> Ints:
        _, shift, key = self._turns(epoch)
        # A round fills 64 columns of a chunk, so that a rank with as many reads whole runs.
        stratum_size, run = self.samples // _STRATA, 2 * self.chunk_steps
        taken, stratum = np.divmod(places, _STRATA)
        runs, offset = np.divmod(taken, run)
        whole = stratum_size // run  # the last round has what is left of each stratum
        if (is_whole := runs < whole).any():
            first, last = runs[is_whole].min(), runs[is_whole].max()
            turns = permute(key, np.arange(first, last + 1), whole)[runs[is_whole] - first]
            starts = (scramble(key, np.arange(_STRATA)) % np.uint64(whole)).astype(np.int64)
            runs[is_whole] = (turns + starts[stratum[is_whole]]) % whole
        samples = stratum * stratum_size + runs * run + offset
        # The few samples that fill no stratum come last.
        shifted: Ints = np.where(taken < stratum_size, samples, places) + shift
        return shifted % self.samples
