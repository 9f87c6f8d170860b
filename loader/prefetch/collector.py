"""Keeping work that takes locks out of Python's garbage collector.

It may end a dropped pass at any moment, also in a thread that holds one of `threading`'s locks.
Waiting for the pass's threads would then never end.
"""

import _thread
import gc
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

#: The last key is the collector's latest phase. A callback written in Python could swallow Ctrl-C.
_PHASES = OrderedDict.fromkeys(("start", "stop"))
gc.callbacks.append(_PHASES.move_to_end)  # type: ignore[arg-type]


def outside_the_collector(function: Callable[..., None], *args: Any) -> None:
    """Call a function now, or during a collection in a thread of its own."""
    if list(_PHASES)[-1] == "stop":
        function(*args)
        return
    with suppress(RuntimeError):  # Python is ending, and has stopped all threads
        _thread.start_new_thread(function, args)
