"""A loader's checkpoint: its position, and all that decides the order."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tarfold.loader.order.tape import Order
from tarfold.shards.errors import UsageError, whole_number

#: Of the state, and of the order that it is a position in.
VERSION = 1

_MEANINGS = {
    "data": "the data",
    "view": "the view (the fold or selection)",
    "global_batch": "the global batch size (batch_size times ranks)",
}


class Position(NamedTuple):
    """The next step that a loader takes."""

    epoch: int
    step: int = 0


def order_facts(order: Order, data: str, view: str, balance: str | None) -> dict[str, Any]:
    """Collect all that must be the same for a position to mean the same samples."""
    return {
        "data": data,
        "view": view,
        "seed": order.tape.seed,
        "shuffle": order.shuffle,
        "balance": balance,
        "drop_last": order.drop_last,
        "global_batch": order.global_batch,
    }


def save(position: Position, facts: Mapping[str, Any]) -> dict[str, Any]:
    """Make a loader's state."""
    return {"version": VERSION, **position._asdict(), **facts}


def position_of(state: Any, facts: Mapping[str, Any], steps: int) -> Position:
    """Read a state's position, if it was saved under these facts and fits these steps."""
    if not isinstance(state, Mapping) or not isinstance(state.get("version"), int):
        raise UsageError("load_state_dict takes what a tarfold loader's state_dict returned")
    if state["version"] > VERSION:
        raise UsageError(f"the state has version {state['version']}", fix="upgrade tarfold")
    for name, value in facts.items():
        if state.get(name) != value:
            raise UsageError(
                f"cannot resume from this state: {_MEANINGS.get(name, name)} differs",
                found=f"{state.get(name)!r} in the state, {value!r} in this loader",
                fix="build the loader as it was built then, or start an epoch with set_epoch",
            )
    step = whole_number("the state's step", state.get("step"), 0, steps - 1)
    return Position(whole_number("the state's epoch", state.get("epoch"), 0), step)
