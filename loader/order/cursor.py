"""Where one replica is in the training, as a state machine that does no I/O.

    begin         first batch          any further batch
    ----> OPENED -------------> PEEKED -----------------> RUNNING
             |                     |                         |
             '---------------------'-------------------------'----> ENDED

A pass moves the cursor for good only once it is RUNNING, or has been read to its end. Until then it
may be a peek, which leaves no trace.
"""

from dataclasses import dataclass
from enum import Enum, auto

from tarfold.loader.order.state import Position


class Phase(Enum):
    """How far a pass has come."""

    OPENED = auto()
    PEEKED = auto()
    RUNNING = auto()
    ENDED = auto()


@dataclass(eq=False)
class Pass:
    """One iteration over a loader."""

    #: The next batch that it hands over.
    position: Position
    #: Of a whole epoch.
    steps: int
    #: The cursor's `moves` when it began. After another move, it no longer counts.
    moves: int
    phase: Phase = Phase.OPENED


class Cursor:
    """Knows where the next pass begins, and which position a checkpoint gets."""

    def __init__(self, start: Position) -> None:
        #: Where the next pass begins. During a pass and after a `break`, that is the next epoch.
        self.start = start
        #: After the last batch that was no peek.
        self._settled = start
        #: The pass that handed that batch over.
        self._lead: Pass | None = None
        #: Those that have begun since, and may yet turn out to be peeks.
        self._tentative: list[Pass] = []
        self._moves = 0

    @property
    def position(self) -> Position:
        """The position that a checkpoint gets."""
        is_led = self._lead is not None and self._lead.phase is Phase.RUNNING
        return self._tentative[-1].position if self._tentative and not is_led else self._settled

    def move_to(self, start: Position) -> None:
        """Make the next pass begin here, whatever those under way go on to do."""
        self.start = self._settled = start
        self._lead, self._tentative = None, []
        self._moves += 1

    def set_epoch(self, epoch: int) -> None:
        self.move_to(self.start if epoch == self.start.epoch else Position(epoch))

    def steer(self, epoch: int, step: int | None, steps: int) -> None:
        """Move to a step, or without one as `set_epoch` does, and take along the unread passes.

        Past an epoch's last step, those are left with no batches, and the next epoch is next.
        """
        opened = [one for one in self._tentative if one.phase is Phase.OPENED]
        is_over = step is not None and step >= steps
        if step is None:
            self.set_epoch(epoch)
        else:
            self.move_to(Position(epoch + 1) if is_over else Position(epoch, step))
        for one in opened:
            one.position = self.start._replace(global_batch=one.position.global_batch)
            one.steps, one.moves = 0 if is_over else steps, self._moves
        self._tentative = opened

    def begin(self, steps: int, global_batch: int) -> Pass:
        """Open a pass at `start`."""
        start = self.start._replace(global_batch=global_batch)
        self._tentative.append(Pass(start, steps, self._moves))
        return self._tentative[-1]

    def advance(self, current: Pass) -> None:
        """Note that a pass hands over a batch."""
        epoch, step, global_batch = current.position
        is_last = step + 1 == current.steps
        current.position = Position(epoch + is_last, 0 if is_last else step + 1, global_batch)
        # In an epoch of one step, no pass could be told from a peek.
        if current.phase is Phase.OPENED and current.steps > 1:
            current.phase = Phase.PEEKED
        else:
            current.phase = Phase.ENDED if is_last else Phase.RUNNING
            self._settle(current, Position(epoch + 1))

    def exhaust(self, current: Pass) -> None:
        """End a pass that was asked for a batch after its last."""
        if current.phase is Phase.PEEKED:  # it began at the last step
            self._settle(current, Position(current.position.epoch))
        self.close(current)

    def fail(self, current: Pass) -> None:
        """End a pass at an error. A checkpoint goes on at the batch that failed."""
        if current.phase is Phase.PEEKED and self.position is current.position:
            self._settle(current, self.start)
        self.close(current)

    def close(self, current: Pass) -> None:
        """End a pass that was left or dropped."""
        # Python may have cleared the module's names by the time that it ends a forgotten pass.
        current.phase = type(current.phase).ENDED
        self._tentative = [one for one in self._tentative if one is not current]

    def _settle(self, current: Pass, start: Position) -> None:
        if current.moves == self._moves:
            self.start, self._settled = start, current.position
            self._lead, self._tentative = current, []
