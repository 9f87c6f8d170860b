"""Telling whether anyone asked for XLA's device, or torch_xla fell back on it.

Its import writes the fallback into PJRT_DEVICE, as a user would have, and leaves no other trace:
https://github.com/pytorch/xla/blob/master/torch_xla/runtime.py. But it sets two other variables
before that, and the environment keeps its order, also in child processes.
"""

import os

_SET_BEFORE = ("TF_CPP_MIN_LOG_LEVEL", "GRPC_VERBOSITY")


def fell_back_on_the_cpu() -> bool:
    """Say whether torch_xla found no accelerator, and nobody had chosen the CPU."""
    if os.environ.get("PJRT_DEVICE") != "CPU":
        return False
    names = list(os.environ)
    return set(names[: names.index("PJRT_DEVICE")]).issuperset(_SET_BEFORE)
