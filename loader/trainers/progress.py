"""Where a loader must be, by the batches that Lightning's trainer has finished.

That is surer than the loader's saved state, which counts a batch whose step was interrupted.
"""

import math
from typing import Any

from tarfold.shards.arrays import ceil_div


def place_in_fit(trainer: Any, epoch: int, steps: int) -> tuple[int, int | None]:
    """Return the epoch and step at which a loader of so many steps begins the trainer's epoch.

    The step is `steps` if that epoch has no batches left.
    """
    if math.isinf(per_epoch := trainer.num_training_batches) or not per_epoch:
        return epoch, None
    loop = trainer.fit_loop.epoch_loop
    # A checkpoint at a batch's end is saved before that batch is counted.
    uncounted = int(loop.restarted_on_train_batch_end)
    done = loop.batch_progress.current.completed + uncounted if loop.restarting else 0
    if uncounted and done >= per_epoch:
        done = 0
    earlier, rest = divmod(loop.batch_progress.total.completed + uncounted - done, per_epoch)
    # Where `max_steps` has ended a run, its last epoch is counted, and then again as it goes on.
    if trainer.ckpt_path and trainer.max_steps > 0 and not rest:
        epoch = min(epoch, earlier)
    # Beside a longer loader, this one goes through several of its epochs in one of the trainer's.
    laps = ceil_div(per_epoch, steps)
    first = 0 if trainer.overfit_batches else epoch * laps
    return (first + laps - 1, steps) if done >= per_epoch else (first + done // steps, done % steps)
