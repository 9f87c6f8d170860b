"""A loader's checkpoint: its position, and all that decides the order."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tarfold.loader.order.tape import Order
from tarfold.shards.arguments import whole_number
from tarfold.shards.errors import UsageError

#: A state in order 1 has version 1, which every release reads. Version 2 names its order.
VERSION = 2
_MEANINGS = {
    "data": "the data",
    "view": "the view (the fold or selection)",
    "global_batch": "the global batch size (batch_size times ranks)",
}


class Position(NamedTuple):
    """The next step that a loader takes."""

    epoch: int
    step: int = 0
    #: The size of the steps that it counts. None where any will do.
    global_batch: int | None = None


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


def save(position: Position, order: int, facts: Mapping[str, Any]) -> dict[str, Any]:
    """Make a loader's state."""
    head = {"version": 1} if order == 1 else {"version": VERSION, "order": order}
    size = position.global_batch or facts["global_batch"]
    return {**head, "epoch": position.epoch, "step": position.step, **facts, "global_batch": size}


def order_of(state: Any, known: Collection[int]) -> int:
    """Return the number of the order that a state was saved in."""
    if not isinstance(state, Mapping) or not isinstance(state.get("version"), int):
        raise UsageError("load_state_dict takes what a tarfold loader's state_dict returned")
    order = 1 if state["version"] == 1 else state.get("order")
    if not 1 <= state["version"] <= VERSION or order not in list(known):
        what = f"the state has version {state['version']} and order {order!r}"
        raise UsageError(what, fix="upgrade tarfold")
    return int(order)


def position_of(state: Mapping[str, Any], facts: Mapping[str, Any], steps: int) -> Position:
    """Read a state's position, if it was saved under these facts and fits these steps."""
    require_same(state, facts)
    step = whole_number("the state's step", state.get("step"), 0, steps - 1)
    epoch = whole_number("the state's epoch", state.get("epoch"), 0)
    return Position(epoch, step, facts["global_batch"])


def require_same(state: Mapping[str, Any], facts: Mapping[str, Any]) -> None:
    """Refuse a state that was saved under other facts."""
    for name, value in facts.items():
        if state.get(name) != value:
            raise UsageError(
                f"cannot resume from this state: {_MEANINGS.get(name, name)} differs",
                found=f"{state.get(name)!r} in the state, {value!r} in this loader",
                fix="build the loader as it was built then; or load no state, and choose an "
                "epoch with set_epoch",
            )
