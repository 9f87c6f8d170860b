"""A copy of obstore's native module that works in a forked process.

obstore keeps its I/O threads in a static of that module. A fork copies the static and not the
threads, so every request in the child would wait for ever. The child therefore loads a second copy
of the module, which starts threads of its own. Upstream: developmentseed/obstore#441.
"""

import os
import shutil
import sys
import tempfile
import threading
from contextlib import ExitStack
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec
from typing import Any

_NAME = "obstore._obstore"
#: The module registers these by itself, and they must stay those of the user's own obstore.
_SUBMODULES = ("obstore._store", "obstore.exceptions")

_module: Any = None
_is_inherited = False
_lock = threading.Lock()


def _after_fork() -> None:
    global _module, _is_inherited, _lock
    _module, _is_inherited, _lock = None, _NAME in sys.modules, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)


def native() -> Any:
    """Return obstore's native module, or in a forked child a copy of it."""
    global _module
    with _lock:
        if _module is None:
            import obstore  # noqa: F401

            _module = _copy_of(sys.modules[_NAME]) if _is_inherited else sys.modules[_NAME]
        return _module


def _copy_of(module: Any) -> Any:
    registered = {name: sys.modules[name] for name in _SUBMODULES if name in sys.modules}
    with ExitStack() as stack:
        if hasattr(os, "memfd_create"):
            # It stays open: the linker knows a library by its path, which no later copy may have.
            path = f"/proc/self/fd/{os.memfd_create('obstore')}"
        else:
            path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "obstore.so")
        shutil.copyfile(module.__file__, path)
        stack.callback(sys.modules.update, registered)
        loader = ExtensionFileLoader(f"forked_{os.getpid()}._obstore", path)
        copy = module_from_spec(ModuleSpec(loader.name, loader, origin=path))
        loader.exec_module(copy)
    return copy
