"""`Loader`: the options, the rank and the epoch, around a stream of batches."""

import logging
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal

from tarfold.loader import state
from tarfold.loader.batch import Batch, Batcher, Built, Transform
from tarfold.loader.dataset import Dataset
from tarfold.loader.decode import Decoder
from tarfold.loader.epochs import Epochs, Position
from tarfold.loader.forms import make_forms
from tarfold.loader.images import Size
from tarfold.loader.labels import Labeller
from tarfold.loader.order import Order
from tarfold.loader.ranks import (
    find_ranks,
    given_ranks,
    ranks_on_this_host,
    require_own_thread,
    thread_replica,
)
from tarfold.loader.stream import Stream
from tarfold.shards.errors import UsageError, explain, whole_number
from tarfold.shards.machine import available_cpus

_LOG = logging.getLogger("tarfold")
_MOST_THREADS = 32
_LOGGED_ERRORS = 10


class Loader:
    """Batches of a dataset for one rank, as dicts of tensors.

    >>> loader = Loader(train, batch_size=64, shuffle=True, image_size=(224, 224))
    >>> for batch in loader:
    ...     loss = criterion(model(batch["image"] / 255), batch["__label__"])

    Every rank takes the same number of steps. Each pass is the next epoch, unless `set_epoch`
    says otherwise.

    Args:
        batch_size: Samples per step on this rank.
        shuffle: A new order in each epoch, decided by `seed` and the epoch alone.
        features: Load and decode only these.
        transform: Dict to dict, per sample, on NumPy arrays. With a parameter named `rng`, it
            gets a seeded NumPy generator.
        batch_transform: The same per batch, on tensors. Both run in the loader's threads.
        image_size: (height, width) to resize every image to, before `transform`.
        pad: By feature, the length to pad to in place of the dataset's longest.
        on_error: "mask" masks a sample that cannot be decoded, and counts it in `masked`.
        rank, world_size: Found from XLA, torch.distributed or the launcher unless given.
        drop_last: Leave out the last, partial step. By default only when shuffled; otherwise it
            is padded, and `batch["__mask__"]` tells the real rows.
        persistent: Make the next epoch's first batches while this one ends.
        threads: For decoding and transforms; by default this rank's share of the CPUs. With 0,
            all work is done in the caller's thread.
    """

    def __init__(
        self,
        ds: Dataset,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        *,
        features: Sequence[str] | None = None,
        transform: Callable[..., Mapping[str, Any]] | None = None,
        batch_transform: Callable[..., Mapping[str, Any]] | None = None,
        image_size: Sequence[int] | None = None,
        pad: Mapping[str, int] | None = None,
        on_error: Literal["raise", "mask"] = "raise",
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool | None = None,
        persistent: bool = False,
        threads: int | None = None,
    ) -> None:
        if not isinstance(ds, Dataset):
            raise UsageError(
                explain(f"Loader takes a Dataset, not {type(ds).__name__}", fix="Dataset(path)")
            )
        if shuffle not in (True, False):
            raise UsageError(f"shuffle must be True or False, not {shuffle!r}")
        if on_error not in ("raise", "mask"):
            raise UsageError(f"on_error must be 'raise' or 'mask', not {on_error!r}")
        self._ds = ds
        self._batch_size = whole_number("batch_size", batch_size, 1)
        self._shuffle = bool(shuffle)
        self._drop_last = self._shuffle if drop_last is None else bool(drop_last)
        self._tape = ds._tape(whole_number("seed", seed, 0))
        self._view = ds._for_order(self._shuffle)
        self._ranks = given_ranks(rank, world_size)
        self._persistent = persistent
        self._threads = None if threads is None else whole_number("threads", threads, 0)
        decoder = Decoder(ds._reader.tar_url, ds._decode, _image_size(image_size))
        lengths = {key: whole_number(f"pad[{key!r}]", n, 1) for key, n in (pad or {}).items()}
        self._batcher = Batcher(
            forms=make_forms(ds._choose(features), decoder, lengths, transform is not None),
            decoder=decoder,
            labeller=Labeller.of(ds._reader.manifest),
            seed=self._tape.seed,
            mask_errors=on_error == "mask",
            transform=None if transform is None else Transform(transform, "transform"),
            batch_transform=(
                None if batch_transform is None else Transform(batch_transform, "batch_transform")
            ),
        )
        #: By replica, where replicas are threads that share this loader; else under None.
        self._epochs: dict[int | None, Epochs] = {None: Epochs(Position(0))}
        self._loaded: dict[str, Any] | None = None
        self._masked = 0

    @property
    def masked(self) -> int:
        """How many samples `on_error="mask"` has masked so far, over all epochs."""
        return self._masked

    def __len__(self) -> int:
        return self._order((self._ranks or find_ranks()).world_size).steps

    def __iter__(self) -> Iterator[Batch]:
        return self._iterate(None)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch number `epoch`. A loaded state in that epoch keeps its step."""
        epoch = whole_number("epoch", epoch, 0)
        for epochs in self._addressed():
            epochs.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed over, as plain JSON values.

        It is the same on every rank, and resumes on any number of ranks with the same global batch.
        """
        order = self._order((self._ranks or find_ranks()).world_size)
        return state.save(self._own_epochs().position, self._facts(order))

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Make the next pass go on from `saved`, with the batches of an unbroken run."""
        world_size = (self._ranks or find_ranks()).world_size
        wanted = saved.get("global_batch") if isinstance(saved, Mapping) else None
        # Before a launch there seems to be one rank. The next pass checks the real number.
        if self._ranks is None and world_size == 1 and isinstance(wanted, int):
            world_size = max(wanted // self._batch_size, 1)
        order = Order(self._tape, self._batch_size * world_size, self._shuffle, self._drop_last)
        position = state.position_of(saved, self._facts(order), order.steps)
        self._loaded = dict(saved)
        for epochs in self._addressed():
            epochs.move_to(position)

    def _facts(self, order: Order) -> dict[str, Any]:
        return state.order_facts(order, self._ds._reader.fingerprint, self._ds._view.digest)

    def _addressed(self) -> list[Epochs]:
        """A replica's thread moves its own place; any other thread moves them all."""
        return list(self._epochs.values()) if thread_replica() is None else [self._own_epochs()]

    def _iterate(self, finish: Callable[[Batch], Batch] | None) -> Generator[Batch, None, None]:
        if self._ranks is None:
            require_own_thread()
        rank, world_size = self._ranks or find_ranks()
        share = min(max(available_cpus() // ranks_on_this_host(), 1), _MOST_THREADS)
        stream = Stream(
            reader=self._ds._reader,
            view=self._view,
            order=self._order(world_size),
            batcher=self._batcher,
            rank=rank,
            batch_size=self._batch_size,
            threads=share if self._threads is None else self._threads,
            finish=finish,
        )
        epochs = self._own_epochs()
        if self._loaded and epochs.start == (self._loaded["epoch"], self._loaded["step"]):
            state.position_of(self._loaded, self._facts(stream.order), stream.order.steps)
        return self._hand_over(epochs.begin(stream, self._persistent))

    def _hand_over(self, batches: Generator[Built, None, None]) -> Generator[Batch, None, None]:
        with closing(batches):
            yield from map(self._count_errors, batches)

    def _count_errors(self, built: Built) -> Batch:
        for error in built.errors:
            self._masked += 1
            if self._masked <= _LOGGED_ERRORS:
                last = "; loader.masked counts the rest" if self._masked == _LOGGED_ERRORS else ""
                _LOG.warning("masked: %s%s", str(error).splitlines()[0], last)
        return built.batch

    def _own_epochs(self) -> Epochs:
        return self._epochs.setdefault(thread_replica(), Epochs(self._epochs[None].start))

    def _order(self, world_size: int) -> Order:
        order = Order(self._tape, self._batch_size * world_size, self._shuffle, self._drop_last)
        if not order.steps:
            raise UsageError(
                explain(
                    f"an epoch has no steps: {len(self._ds):,} samples do not fill one batch of "
                    f"{self._batch_size:,} on each of {world_size} ranks",
                    fix="a smaller batch_size, or drop_last=False"
                    if len(self._ds)
                    else "a view that has samples",
                )
            )
        return order


def _image_size(size: Sequence[int] | None) -> Size | None:
    if size is None:
        return None
    if not isinstance(size, Sequence) or len(size) != 2:
        raise UsageError(f"image_size must be (height, width), not {size!r}")
    return whole_number("image_size", size[0], 1), whole_number("image_size", size[1], 1)
