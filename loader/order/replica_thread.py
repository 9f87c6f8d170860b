"""Telling whether a thread is one of those in which torch_xla runs its replicas.

It marks them in no way, but its launcher is on their stacks: see `_run_thread_per_device` in
https://github.com/pytorch/xla/blob/master/torch_xla/_internal/pjrt.py.
"""

import sys
import traceback


def in_replica_thread() -> bool:
    """Say whether torch_xla's launcher has called the caller."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return any(frame.f_globals.get("__name__") == "torch_xla._internal.pjrt" for frame in frames)
