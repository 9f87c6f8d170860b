"""Getting the native core on a runner's workers, and telling the user of those that go without.

A worker uses the library that it was sent or has installed, if that loads. Otherwise it compiles
the source, which takes some seconds. Beam's own images can: they are built on Python's full Debian
image, for x86 and Arm. See https://github.com/apache/beam/blob/master/sdks/python/container/Dockerfile.
"""

import logging
import tempfile
import threading
import uuid
from functools import cache
from pathlib import Path

from apache_beam.metrics import Metrics

from tarfold import core
from tarfold.convert.job.hosts import Host
from tarfold.core.building import BuildError, compile_module

_LOCK = threading.Lock()
#: The runs that this process has left a note for.
_noted = set[str]()


def provide_core() -> str:
    """Compile and load the core if this process lacks it. Returns why it still does, or nothing."""
    with _LOCK:
        return _compile_once() if core.absence else ""


def provide_core_for(host: Host) -> None:
    """Provide the core for a job's step. If that fails, leave a note in its work folder."""
    if not (reason := provide_core()):
        return
    with _LOCK:
        if host.run not in _noted:
            host.checkpoints.save(f"{_notes_of(host)}{uuid.uuid4().hex}", reason)
            Metrics.counter("tarfold", "workers_without_core").inc()
            _noted.add(host.run)


def fallback_warnings(host: Host) -> tuple[str, ...]:
    """Return a warning if any of a job's workers has left a note."""
    names = [one.path for one in host.checkpoints.store.list("")]
    notes = [name for name in names if name.startswith(_notes_of(host)) and "." not in name]
    if not notes:
        return ()
    count = f"{len(notes):,} worker process{'es' * (len(notes) != 1)}"
    return (_warning(count, host.checkpoints.load(notes[0], str)),)


@cache
def _compile_once() -> str:
    if not core.IS_POSSIBLE:
        reason = f"The native core {core.absence}"
    else:
        try:
            with tempfile.TemporaryDirectory(prefix="tarfold-core-") as folder:
                core.load(compile_module("_native", Path(folder)))
            return ""
        except (BuildError, ImportError, OSError) as error:
            reason = f"The native core {core.absence}, and could not be compiled there: {error}"
    logging.getLogger("tarfold").warning("%s", _warning("this worker", reason))
    return reason


def _notes_of(host: Host) -> str:
    return f"{host.run}-without-core-"


def _warning(who: str, reason: str) -> str:
    return (
        f"{who} ran in plain Python, which is slower and writes the same bytes. {reason}. "
        "To get it, give the workers an image with gcc and Python's headers"
    )
