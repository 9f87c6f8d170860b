"""Noticing a mistyped label, id or group at the first records, and not after the whole scan."""

from collections.abc import Iterator
from functools import partial

from tarfold.convert.scan.scanner import wanted_runs
from tarfold.convert.schema.suggest import similar_name
from tarfold.convert.sources.protocol import Reading, ScatteredError, SourceFile
from tarfold.convert.task import Task
from tarfold.shards.errors import DataError, StorageError, command_flag, some
from tarfold.shards.storage.remote.bucket import RemoteStore
from tarfold.shards.storage.waiting import request_pool

_FLAGS = ("--label", "--id", "--group", "--fold-from")
#: Smaller sources need no check, since their scan takes a moment.
_LEAST_BYTES = 4 * 2**20
_RECORDS_PER_FILE, _BYTES_PER_FILE = 100, 2**25
#: Files are read side by side only as far as their first records fit in this.
_BYTES_AT_ONCE = 2**28


def check_roles(task: Task) -> Iterator[str]:
    """Check that the files' first records have the features that --label and the like name.

    A missing name is an error if they have a similar one. Otherwise it gives a warning, since only
    later records may have it.
    """
    options = task.options
    if task.base or task.datasets or task.is_rewritten or task.size < _LEAST_BYTES:
        return
    named = (options.labels, [options.id], [options.group], [options.fold_from])
    pairs = zip(_FLAGS, named, strict=True)
    flags = {name: flag for flag, names in pairs for name in names if name}
    seen = {name for table in task.tables for name in table.columns}
    seen |= task.described.keys()
    if flags.keys() <= seen:
        return
    try:
        names, size = _first_names(task, 1, task.sources[0])
        if flags.keys() <= (seen := seen | names):
            return
        with request_pool(min(_BYTES_AT_ONCE // (size + 1) + 1, RemoteStore.concurrency)) as pool:
            for names, _ in pool.map(partial(_first_names, task, _RECORDS_PER_FILE), task.sources):
                if flags.keys() <= (seen := seen | names):
                    return
    except (DataError, StorageError, ScatteredError):  # the scan will say what is wrong
        return
    for name in sorted(flags.keys() - seen):
        what = f"no feature named {name!r} is in the first records of {task.where}"
        if alike := similar_name(name, seen):
            fix = command_flag(flags[name], alike)
            raise DataError(what, found=some(sorted(seen), 20), fix=fix)
        yield f"{what}; if {flags[name]} is mistyped, stop now. They have {some(sorted(seen), 20)}"


def _first_names(task: Task, records: int, source: SourceFile) -> tuple[set[str], int]:
    """Return the names in a file's first records, and those records' size."""
    reading = Reading(task.options.roles, lost=[], wanted=records, room=_BYTES_PER_FILE)
    runs = wanted_runs(source.format.runs(source, reading), reading)
    names = {name for run in runs for name, _ in run.columns}
    return names, int(_BYTES_PER_FILE - reading.room)
