"""Whatever a program does with a loader, a checkpoint goes on after the last batch of training."""

import copy
import json
from dataclasses import dataclass
from functools import cache
from itertools import islice

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tarfold.loader import Dataset, Loader
from tarfold.shards import UsageError

BATCH = 5


@pytest.fixture(scope="module")
def ds(numbered):
    return Dataset(numbered)


def rows(batch):
    return batch["__index__"].tolist()


def position(loader):
    state = loader.state_dict()
    return state["epoch"], state["step"]


@dataclass
class Loop:
    """A `for` loop under way, and what the manual promises of it."""

    batches: object
    epoch: int
    step: int
    taken: int = 0
    #: Whether `set_epoch` or a loaded state has come since it began.
    is_overruled: bool = False


class Program(RuleBasedStateMachine):
    """Uses a loader, and keeps in plain terms where it should be."""

    ds = None

    @initialize(steps=st.integers(1, 4), persistent=st.booleans(), threads=st.integers(0, 1))
    def build(self, steps, persistent, threads):
        self.steps, self.options = steps, {"persistent": persistent, "threads": threads}
        self.loader, self.loop, self.states = self.new_loader(steps, **self.options), None, []
        self.next_pass = self.checkpoint = (0, 0)

    @classmethod
    def new_loader(cls, steps, **options):
        return Loader(cls.ds.select(range(steps * BATCH)), BATCH, True, features="n", **options)

    @classmethod
    @cache
    def unbroken(cls, steps, epoch):
        (loader := cls.new_loader(steps, threads=0)).set_epoch(epoch)
        return list(map(rows, loader))

    def after(self, epoch, steps_done):
        return (epoch + 1, 0) if steps_done == self.steps else (epoch, steps_done)

    def count(self, loop):
        if not loop.is_overruled:
            self.next_pass, self.checkpoint = (loop.epoch + 1, 0), self.after(loop.epoch, loop.step)

    def move(self, to):
        self.next_pass = self.checkpoint = to
        if self.loop:
            self.loop.is_overruled = True

    @rule(count=st.integers(0, 5))
    def train(self, count):
        loop = self.loop = self.loop or Loop(iter(self.loader), *self.next_pass)
        for _ in range(count):
            batch = next(loop.batches, None)
            if loop.step == self.steps:
                assert batch is None
                self.loop = self.count(loop) if loop.taken == 1 < self.steps else None
                return
            assert rows(batch) == self.unbroken(self.steps, loop.epoch)[loop.step]
            loop.step, loop.taken = loop.step + 1, loop.taken + 1
            if loop.taken > 1 or self.steps == 1:
                self.count(loop)

    @rule()
    def leave_the_loop(self):
        self.loop = None

    @precondition(lambda self: self.steps > 1)
    @rule()
    def peek(self):
        epoch, step = self.next_pass
        assert rows(next(iter(self.loader))) == self.unbroken(self.steps, epoch)[step]

    @rule(epoch=st.integers(0, 3))
    def set_epoch(self, epoch):
        self.loader.set_epoch(epoch)
        self.move(self.next_pass if epoch == self.next_pass[0] else (epoch, 0))

    @rule()
    def save(self):
        self.states.append(json.loads(json.dumps(self.loader.state_dict())))

    @precondition(lambda self: self.states)
    @rule(data=st.data(), restarts=st.booleans())
    def load(self, data, restarts):
        state = data.draw(st.sampled_from(self.states))
        if restarts:
            self.loader, self.loop = self.new_loader(self.steps, **self.options), None
        self.loader.load_state_dict(state)
        self.move((state["epoch"], state["step"]))
        assert self.loader.state_dict() == state

    @rule()
    def go_on_with_a_copy(self):
        self.loader, self.loop = copy.deepcopy(self.loader), None
        self.move(self.next_pass)

    @invariant()
    def the_state_is_after_the_last_batch_of_training(self):
        loop, expected = self.loop, self.checkpoint
        if loop and not loop.is_overruled and (loop.taken == 0 or loop.taken == 1 < self.steps):
            expected = self.after(loop.epoch, loop.step)
        assert position(self.loader) == expected


def test_any_program_gets_the_batches_and_states_that_the_manual_promises(ds, monkeypatch):
    monkeypatch.setattr(Program, "ds", ds)
    run_state_machine_as_test(Program, settings=settings(max_examples=100, stateful_step_count=25))


@pytest.mark.parametrize("persistent", [False, True])
def test_a_peek_that_is_kept_in_mid_epoch_moves_no_checkpoint(ds, persistent):
    loader, positions = Loader(ds, 200, True, persistent=persistent), []
    for _ in loader:
        if len(positions) == 2:
            next(kept := iter(loader))
        positions.append(position(loader))
    assert positions == [(0, 1), (0, 2), (0, 3), (0, 4), (1, 0)]
    kept.close()


def test_a_state_saved_after_a_break_resumes_inside_that_epoch(ds):
    loader, resumed = Loader(ds, 100, True), Loader(ds, 100, True)
    list(islice(loader, 3))
    resumed.load_state_dict(loader.state_dict())
    assert list(map(rows, resumed)) == list(map(rows, Loader(ds, 100, True)))[3:]
    assert len(list(loader)) == 10


def test_a_state_keeps_its_global_batch_through_a_process_of_one_rank(ds):
    first = Loader(ds, 50, True, rank=0, world_size=4)
    list(islice(first, 3))
    between = Loader(ds, 50, True)
    between.load_state_dict(first.state_dict())
    assert between.state_dict() == first.state_dict()
    with pytest.raises(UsageError, match="global batch"):
        Loader(ds, 50, True, world_size=1).load_state_dict(between.state_dict())


def test_a_state_saved_once_the_ranks_have_gone_keeps_their_global_batch(ds, monkeypatch):
    loader = Loader(ds, 50, True)
    with monkeypatch.context() as launch:
        launch.setenv("RANK", "0"), launch.setenv("WORLD_SIZE", "2")
        list(islice(loader, 3))
    assert loader.state_dict()["global_batch"] == 100
