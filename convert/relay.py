"""The steps of a conversion on many machines, which share nothing but the output's storage.

Scans and plans may be too large for a runner's elements, so they go through notes in the output's
work folder, and the steps pass on names and numbers. Only the records cross the runner's shuffle.
Any step may run more than once.
"""

import logging
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from tarfold.convert.extract import Parcel, deliver, extract, make_routes
from tarfold.convert.loose import scan_loose
from tarfold.convert.mapping import MapFunction, input_features, map_scan
from tarfold.convert.notes import load_note, save_note
from tarfold.convert.output import Output
from tarfold.convert.plan import make_plan
from tarfold.convert.scan import Scan, scan_file
from tarfold.convert.task import Task
from tarfold.convert.write import write_shard
from tarfold.shards.errors import DataError, StorageError, TarfoldError

_LOG = logging.getLogger("tarfold")

#: A source's number, and the note with its scan.
Scanned = tuple[int, str]


@dataclass(frozen=True)
class Relay:
    output: Output
    run: str

    @classmethod
    def start(cls, task: Task, output: Output) -> "Relay":
        relay = cls(replace(output, scratch=None), uuid.uuid4().hex[:12])
        relay._save("task", task)
        return relay

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        """Runners wrap a step's error in pages of their own. `error` gives it back as it was."""
        try:
            yield
        except TarfoldError as error:
            with suppress(TarfoldError):
                self._save("error", (type(error), str(error)))
            raise

    def error(self) -> TarfoldError | None:
        noted = load_note(self.output.work, f"{self.run}-error")
        error: TarfoldError | None = noted and noted[0](noted[1])
        return error

    def warnings(self) -> tuple[str, ...]:
        return tuple(load_note(self.output.work, f"{self.run}-warnings") or ())

    def scan(self, number: int) -> Iterator[Scanned]:
        task = self._task
        if number < len(task.files):
            source, name = task.files[number], f"{task.scan_name(number, False)}.scan"
            if load_note(self.output.work, name) is None:
                scan = scan_file(source, task.reading)
                source.require_unchanged()
                save_note(self.output.work, name, scan)
            yield number, name

    def describe(self, scanned: Iterable[Scanned]) -> Iterator[tuple[int, int]]:
        scans = self._scans(scanned)
        self._save("features", input_features(scans, self._task))
        yield from enumerate(range(len(scans)))

    def map(self, number: int, function: MapFunction) -> Iterator[Scanned]:
        task, features = self._task, _shared(self, "features")
        with tempfile.TemporaryDirectory() as folder, self.output.temporary() as spill:
            source = task.files[number]
            scan = scan_file(source, task.reading, spill=os.path.join(folder, "source"))
            mapped = map_scan(scan, features, task, function, spill, lambda count: None)
            yield number, self._keep(mapped, spill)

    def scan_bucket(self, bucket: tuple[int, Iterable[bytes]]) -> Iterator[Scanned]:
        """For records that come from the user's own pipeline."""
        with self.output.temporary() as spill:
            yield bucket[0], self._keep(scan_loose(bucket[1], self._task, spill), spill)

    def plan(self, scanned: Iterable[Scanned]) -> Iterator[tuple[int, int]]:
        """The numbers of the routes to extract, as keys and values. -1 keeps the job going."""
        task, scans = self._task, self._scans(scanned)
        if not task.files:
            first = 0
            for scan in scans:
                scan.rows["record"] += first
                first += len(scan.rows)
        plan = make_plan(scans, task)
        shards = self.output.start(plan)
        routes = make_routes(scans, shards)
        notes = {"plan": plan, "layout": plan.layout, "warnings": plan.warnings}
        notes |= {f"shard-{shard.number}": shard for shard in shards}
        notes |= {f"route-{number}": route for number, route in enumerate(routes)}
        with ThreadPoolExecutor(self.output.store.concurrency) as pool:
            list(pool.map(self._save, notes, notes.values()))
        yield from ((number, number) for number in range(-1, len(routes)))

    def extract(self, number: int) -> Iterator[tuple[int, Parcel]]:
        if number < 0:
            yield number, []
        else:
            yield from extract(self._load(f"route-{number}"), self._task.reading)

    def write(self, delivery: tuple[int, Iterable[Parcel]]) -> Iterator[int]:
        number, parcels = delivery
        if number >= 0:
            with tempfile.NamedTemporaryFile(prefix="tarfold-") as spill:
                shard, layout = self._load(f"shard-{number}"), _shared(self, "layout")
                if (count := deliver(spill.name, parcels)) < len(shard.rows):
                    raise DataError(
                        f"{shard.tar_path} did not arrive whole: the runner passed on {count:,} "
                        f"of its {len(shard.rows):,} records"
                    )
                write_shard(shard, layout, self.output, spill=spill.name)
        yield number

    def commit(self, written: Iterable[int]) -> Iterator[str]:
        self.output.commit(self._load("plan"), self._task.identity)
        yield self.output.root

    def clean_up(self, committed: Iterable[str]) -> Iterator[str]:
        for warning in self.warnings():
            _LOG.warning("%s", warning)
        self.output.clean_up()
        yield self.output.root

    @property
    def _task(self) -> Task:
        task: Task = _shared(self, "task")
        return task

    def _keep(self, scan: Scan, spill: str) -> str:
        """Another try may make other bytes, so each has a name of its own."""
        name, work = f"{self.run}-{uuid.uuid4().hex}", self.output.work
        work.move_in(spill, f"{name}.spill")
        save_note(work, name, replace(scan, data_path=work.url(f"{name}.spill")))
        return name

    def _scans(self, scanned: Iterable[Scanned]) -> list[Scan]:
        names, count = dict(scanned), len(self._task.files)
        names.pop(-1, None)
        if count and len(names) != count:
            raise DataError(f"the runner scanned {len(names)} of the {count} source files")
        if not names:
            raise DataError(f"no records in {self._task.where}")
        with ThreadPoolExecutor(self.output.store.concurrency) as pool:
            return list(pool.map(self._read, (names[number] for number in sorted(names))))

    def _save(self, name: str, value: Any) -> None:
        save_note(self.output.work, f"{self.run}-{name}", value)

    def _load(self, name: str) -> Any:
        return self._read(f"{self.run}-{name}")

    def _read(self, name: str) -> Any:
        if (value := load_note(self.output.work, name)) is None:
            raise StorageError(
                f"a worker cannot use {self.output.work.url(name)}",
                fix="an output that all workers reach, and the same tarfold on all of them",
            )
        return value


@lru_cache(maxsize=4)
def _shared(relay: Relay, name: str) -> Any:
    return relay._load(name)
