"""A pool of worker processes, for Python code that the GIL would keep from running in parallel.

`multiprocessing` would run the user's script again in each one, or fork, which is unsafe beside
XLA's and obstore's threads. These are plain interpreters on a socket. They leave nothing in
/dev/shm, and end with their parent however that ends. loky avoids the fork too, but passed half as
many images a second, and a fifth as many beside a busy thread.
"""

import io
import os
import pickle
import pkgutil
import queue
import signal
import socket
import struct
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar, cast

from tarfold.shards.errors import TarfoldError
from tarfold.shards.storage.places import default_options, keep_options

_T = TypeVar("_T")
_RESULT, _ERROR, _NOTICE = range(3)
_START = (
    "import sys; sys.path[:] = sys.argv[4:]; from tarfold.shards.workers import serve; "
    "serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])"
)
#: In a worker: the socket to its parent.
_parent: socket.socket | None = None


class WorkerError(TarfoldError, RuntimeError):
    """A worker process died."""


class Workers:
    """A pool of processes that any thread may call."""

    def __init__(self, count: int, preload: str) -> None:
        """Start the workers. They import the module `preload` while the caller goes on."""
        self.count = count
        self._owner = os.getpid()
        self._all = [_Worker(preload) for _ in range(count)]
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for worker in self._all:
            self._idle.put(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def are_usable(self) -> bool:
        return self._owner == os.getpid() and all(one.process.poll() is None for one in self._all)

    def call(
        self, function: Callable[..., _T], *args: Any, hear: Callable[[Any], None] | None = None
    ) -> _T:
        """Run `function(*args)` in an idle worker. `hear` gets what it passes to `notify`."""
        worker = self._idle.get()
        try:
            return cast(_T, worker.call(function, args, hear))
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        """Kill the workers. Calls under way fail at once."""
        if self._owner == os.getpid():
            for worker in self._all:
                worker.process.kill()
            for worker in self._all:
                worker.process.wait()


class _Worker:
    def __init__(self, preload: str) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            numbers = str(theirs.fileno()), str(os.getpid())
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, *numbers, preload, *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Each worker is one core's worth of work, and Ctrl-C is for the parent to act on.
                env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
        with suppress(ConnectionError):  # the first call will say how the worker died
            _send(self._socket, _pack(default_options()))

    def __del__(self) -> None:
        self._socket.close()

    def call(self, function: Any, args: Any, hear: Callable[[Any], None] | None) -> Any:
        request = _pack((function, args))
        try:
            _send(self._socket, request)
            while (reply := _receive(self._socket))[0] == _NOTICE:
                if hear:
                    hear(reply[1])
        except (ConnectionError, EOFError):
            raise self._death() from None
        except BaseException:
            self.process.kill()  # its answer would be taken for the next call's
            raise
        if reply[0] == _ERROR:
            raise reply[1]
        return reply[1]

    def _death(self) -> WorkerError:
        status = self.process.wait()
        names = {-one.value: one.name for one in signal.Signals}
        how = f"by {names[status]}" if status in names else f"with status {status}"
        fix = "look above for what it printed"
        if status == -signal.SIGKILL:
            fix = "check the memory: the system kills a process when that runs out"
        return WorkerError(f"worker process {self.process.pid} ended {how}", fix=fix)


def notify(value: Any) -> None:
    """Pass a value from a worker to its caller's `hear`."""
    assert _parent is not None
    _send(_parent, _pack((_NOTICE, value)))


def serve(descriptor: int, parent: int, preload: str) -> None:
    """Answer the parent's calls until it ends. This is a worker's main function."""
    global _parent
    _parent = socket.socket(fileno=descriptor)
    _parent.set_inheritable(False)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    __import__(preload)
    with suppress(ConnectionError, EOFError):
        keep_options(_receive(_parent))
        while True:
            parts = _receive_parts(_parent)
            try:
                function, args = pickle.loads(parts[0], buffers=parts[1:])
                reply = _pack((_RESULT, function(*args)))
            except Exception as error:
                reply = _pack((_ERROR, _portable(error)))
            sys.stdout.flush()
            _send(_parent, reply)
            del parts, reply
    os._exit(0)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        threading.Event().wait(0.1)
    os._exit(1)


def _portable(error: Exception) -> Exception:
    """Return an error that the parent can unpickle. One that is not tarfold's keeps its trace."""
    trace = "".join(traceback.format_exception(error))
    try:
        head, *buffers = _pack(error)
        error = pickle.loads(head, buffers=buffers)
    except Exception:  # as for a class that only a notebook has
        error = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, TarfoldError):
        error.add_note(f"in a worker process:\n{trace}")
    return error


def _pack(value: Any) -> list[memoryview]:
    """Pickle a value. Large arrays stay apart from the pickle, to be sent without a copy."""
    large: list[memoryview] = []

    def is_inside(buffer: pickle.PickleBuffer) -> bool:
        if (view := buffer.raw()).nbytes < 2**16:
            return True
        large.append(view)
        return False

    try:
        return [memoryview(pickle.dumps(value, 5, buffer_callback=is_inside)), *large]
    except pickle.PicklingError:
        large.clear()
        _ByName(file := io.BytesIO(), 5, buffer_callback=is_inside).dump(value)
        return [file.getbuffer(), *large]


class _ByName(pickle.Pickler):
    """Pickles a worker's copy of a user's class as the class of that name, which the parent has."""

    def reducer_override(self, value: Any) -> Any:
        if (
            not isinstance(value, type)
            or value.__module__ == "builtins"
            or "<" in value.__qualname__
        ):
            return NotImplemented
        return pkgutil.resolve_name, (f"{value.__module__}:{value.__qualname__}",)


def _send(channel: socket.socket, parts: list[memoryview]) -> None:
    sizes = [len(parts), *(part.nbytes for part in parts)]
    channel.sendall(struct.pack(f"{len(sizes)}q", *sizes) + parts[0] + _padding(sizes[1]))
    for part in parts[1:]:
        channel.sendall(part)
        if padding := _padding(part.nbytes):
            channel.sendall(padding)


def _padding(size: int) -> bytes:
    """Return the bytes that keep the following arrays aligned."""
    return bytes(-size % 16)


def _receive(channel: socket.socket) -> Any:
    head, *buffers = _receive_parts(channel)
    return pickle.loads(head, buffers=buffers)


def _receive_parts(channel: socket.socket) -> list[memoryview]:
    (count,) = struct.unpack("q", _exactly(channel, 8))
    sizes = struct.unpack(f"{count}q", _exactly(channel, 8 * count))
    # One call for all parts, since each call gives the GIL up.
    data, parts = _exactly(channel, sum(size + len(_padding(size)) for size in sizes)), []
    for size in sizes:
        parts.append(data[:size])
        data = data[size + len(_padding(size)) :]
    return parts


def _exactly(channel: socket.socket, size: int) -> memoryview:
    view, done = memoryview(bytearray(size)), 0
    while done < size:
        if not (count := channel.recv_into(view[done:], 0, socket.MSG_WAITALL)):
            raise EOFError
        done += count
    return view
