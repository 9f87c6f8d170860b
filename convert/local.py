"""The steps of a conversion on one machine. Records stay in files, and writers pull them by offset.

Each stage is a function that begins it and says how many pieces of work it has, and one that does a
piece, from any thread.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from tarfold.convert.extract import Route, deliver, extract, make_routes
from tarfold.convert.layout import Plan, ShardPlan
from tarfold.convert.mapping import MapFunction, input_features, map_scan
from tarfold.convert.notes import load_note, save_note
from tarfold.convert.output import Output
from tarfold.convert.plan import make_plan
from tarfold.convert.progress import Progress
from tarfold.convert.scan import Scan, ScanOptions, scan_file
from tarfold.convert.space import check_room, check_room_for
from tarfold.convert.split import scan_in_pieces
from tarfold.convert.task import Task
from tarfold.convert.write import write_shard
from tarfold.shards.errors import DataError
from tarfold.shards.machine import available_cpus, available_memory
from tarfold.shards.schema import Feature
from tarfold.shards.storage import LocalStore
from tarfold.shards.workers import Workers, notify

_T = TypeVar("_T")

#: Less than this much work per process is done sooner than the process is started.
_BYTES_PER_WORKER = 4 * 2**20
_WORKER_MEMORY = 400 * 2**20


class StoppedError(Exception):
    """Ends a step whose work is no longer wanted."""


def worker_count(task: Task) -> int:
    """Processes for the job. Parsing holds the GIL, so threads would share one core."""
    size = sum(file.size * (1 if file.compression == "none" else 4) for file in task.files)
    count = min(available_cpus(), size // _BYTES_PER_WORKER, available_memory() // _WORKER_MEMORY)
    return count if count > 1 else 0


class LocalRun:
    def __init__(
        self,
        task: Task,
        output: Output,
        function: MapFunction | None,
        progress: Progress,
        workers: Workers | None,
    ) -> None:
        self.stopped = threading.Event()
        self._task, self._output, self._function = task, output, function
        self._progress, self._workers = progress, workers
        self._scratch = LocalStore(output.scratch_path(""))
        # The largest first, so that no core is left alone with one at the end.
        self._by_size = sorted(range(len(task.files)), key=lambda n: -task.files[n].size)
        self._scans: dict[int, Scan] = {}
        self._mapped: dict[int, Scan] = {}
        self._features: tuple[Feature, ...] = ()
        self._plan: Plan | None = None
        self._shards: list[ShardPlan] = []
        self._routes: list[Route] = []

    @property
    def stages(self) -> dict[str, tuple[Callable[[], int], Callable[[int], None]]]:
        mapping = {"Map": (self._begin_map, self._map)} if self._function else {}
        # Only a part leaves records unspilled, and each stage costs Beam time to set up.
        extracting = (
            {"Extract": (self._make_plan, self._extract)} if self._task.options.part else {}
        )
        return {
            "Scan": (self._begin_scan, self._scan),
            **mapping,
            **extracting,
            "Write": (self._begin_write, self._write),
        }

    def prepare(self) -> None:
        """Take over what an earlier run of this command left, and see that the rest will fit."""
        task, names = self._task, set()
        for number, source in enumerate(task.files):
            name = task.scan_name(number, self._is_spilled(number))
            scan = load_note(self._scratch, f"{name}.scan")
            spill = self._scratch.url(f"{name}.spill")
            if scan and (scan.data_path in ("", source.path) or _is_whole(spill, scan)):
                in_place = scan.data_path in ("", source.path)
                self._scans[number] = scan if in_place else replace(scan, data_path=spill)
                names |= {f"{name}.scan", f"{name}.spill"}
        left = (entry.path for entry in self._scratch.list(""))
        self._scratch.delete(
            name
            for name in left
            if name.endswith((".scan", ".spill", ".tmp")) and name not in names
        )
        if self._scans:
            self._progress.note(
                f"{len(self._scans):,} of {len(task.files):,} files are scanned already"
            )
        for warning in check_room(task, self._output, self._writers):
            self._progress.warn(warning)

    def commit(self) -> None:
        assert self._plan is not None
        self._output.commit(self._plan, self._task.identity)

    @property
    def _writers(self) -> int:
        return self._workers.count if self._workers else 1

    def _is_spilled(self, number: int) -> bool:
        is_later = self._task.options.part and not self._function
        return self._task.files[number].needs_spill and not is_later

    def _advance(self, amount: int) -> None:
        if self.stopped.is_set():
            raise StoppedError
        self._progress.advance(amount)

    def _call(self, function: Callable[..., _T], *args: Any, **options: Any) -> _T:
        if self._workers is None:
            return function(*args, **options, advance=self._advance)
        call = partial(function, *args, **options, advance=notify)
        return self._workers.call(call, hear=self._advance)

    def _begin_scan(self) -> int:
        self._by_size = [number for number in self._by_size if number not in self._scans]
        self._progress.begin("scan", sum(self._task.files[n].size for n in self._by_size), "B")
        return len(self._by_size)

    def _scan(self, turn: int) -> None:
        task, number, scan = self._task, self._by_size[turn], None
        source, name = task.files[number], task.scan_name(number, self._is_spilled(number))
        spill = self._scratch.url(f"{name}.spill") if self._is_spilled(number) else None
        is_large = source.size * 2 * self._writers > sum(file.size for file in task.files)
        can_split = source.kind == "tfrecord" and (spill or not source.needs_spill)
        if self._workers and is_large and can_split:
            scan = scan_in_pieces(source, task.reading, spill, self._workers, self._advance)
        scan = scan or self._call(scan_file, source, task.reading, spill=spill)
        source.require_unchanged()
        save_note(self._scratch, f"{name}.scan", scan)
        self._scans[number] = scan

    def _in_order(self, scans: dict[int, Scan]) -> list[Scan]:
        count = len(self._task.files)
        if len(scans) != count:
            raise DataError(f"the runner scanned {len(scans)} of the {count} source files")
        return [scans[number] for number in range(count)]

    def _begin_map(self) -> int:
        scans = self._in_order(self._scans)
        self._features = input_features(scans, self._task)
        self._progress.begin("map", sum(len(scan.rows) for scan in scans), "records")
        return len(scans)

    def _map(self, number: int) -> None:
        """In a thread, so that the user's function is called itself and not as a pickled copy."""
        assert self._function is not None
        scan, spill = self._scans[number], self._scratch.url(f"mapped-{number}.spill")
        self._mapped[number] = map_scan(
            scan, self._features, self._task, self._function, spill, self._advance
        )
        if scan.data_path != scan.source.path:
            os.remove(scan.data_path)

    def _make_plan(self) -> int:
        scans = self._in_order(self._mapped if self._function else self._scans)
        self._scans, self._mapped = {}, {}
        self._plan = plan = make_plan(scans, self._task)
        for warning in plan.warnings:
            self._progress.warn(warning)
        self._shards = self._output.start(plan)
        if finished := len(plan.shards) - len(self._shards):
            self._progress.note(f"{finished:,} of {len(plan.shards):,} shards are written already")
        must_extract = not all(scan.data_path for scan in scans)
        check_room_for(self._shards, self._task, self._output, self._writers, must_extract)
        if must_extract:
            self._routes = make_routes(scans, self._shards)
            self._progress.begin("extract", sum(len(one.stops) for one in self._routes), "records")
        return len(self._routes)

    def _extract(self, number: int) -> None:
        self._call(_spill_route, self._routes[number], self._task.reading, self._output)

    def _begin_write(self) -> int:
        if self._plan is None:
            self._make_plan()
        self._progress.begin("write", sum(len(shard.rows) for shard in self._shards), "samples")
        return len(self._shards)

    def _write(self, turn: int) -> None:
        assert self._plan is not None
        shard = self._shards[turn]
        spill = _shard_spill(self._output, shard.number) if self._routes else None
        self._call(write_shard, shard, self._plan.layout, self._output, spill=spill)
        if spill:
            os.remove(spill)


def _is_whole(spill: str, scan: Scan) -> bool:
    with suppress(OSError):
        return os.path.getsize(spill) == int(scan.rows["size"].sum())
    return False


def _shard_spill(output: Output, number: int) -> str:
    return output.scratch_path(f"shard-{number}.spill")


def _spill_route(
    route: Route, options: ScanOptions, output: Output, advance: Callable[[int], None]
) -> None:
    for shard, parcel in extract(route, options):
        deliver(_shard_spill(output, shard), [parcel])
        advance(len(parcel))
