"""PTransforms for a user's own pipeline."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack

import apache_beam as beam

from tarfold.beam_jobs import distributed
from tarfold.beam_jobs.arguments import Arguments, check_names
from tarfold.beam_jobs.dataflow import is_dataflow, prepare_dataflow
from tarfold.convert.claim import admit, output_place
from tarfold.convert.infer import infer_schema
from tarfold.convert.mapping import MapFunction
from tarfold.convert.output import Output
from tarfold.convert.read import interpreted
from tarfold.convert.relay import Relay
from tarfold.convert.scan import ScanOptions, merge_stats, scan_file
from tarfold.convert.sources import SourceFile, find_sources, some
from tarfold.convert.specs import parse_specs
from tarfold.convert.task import Task, prepare
from tarfold.convert.values import Interpreter
from tarfold.shards.errors import UsageError
from tarfold.shards.places import Path, resolved

_LOG = logging.getLogger("tarfold")


class ReadTFRecords(beam.PTransform):  # type: ignore[misc]
    """TFRecords as the dicts that `read_tfrecords` gives, with no feature dictionary.

    >>> pipeline | ReadTFRecords("gs://bucket/*.tfrec") | beam.Filter(lambda r: r["age"] >= 18)

    It reads the files twice, since only all records together tell a feature's type.
    """

    def __init__(self, src: Path | Sequence[Path], *, features: Mapping[str, str] | None = None):
        super().__init__()
        self._src, self._options = src, ScanOptions(parse_specs(features))

    def expand(self, begin: Any) -> Any:
        sources = find_sources(self._src)
        for warning in sources.warnings:
            _LOG.warning("%s", warning)
        _prepare_runner(begin.pipeline, [file.path for file in sources.files])
        return (
            begin
            | "Sources" >> beam.Create(list(enumerate(sources.files)))
            | "Scan" >> beam.Map(_sum_up, self._options)
            | "GatherScans" >> beam.GroupByKey()
            | "Describe" >> beam.FlatMap(_describe, self._options)
            | "Spread" >> beam.GroupByKey()
            | "Read" >> beam.FlatMap(_read)
        )


class WriteDataset(beam.PTransform):  # type: ignore[misc]
    """Write a PCollection of dicts as a dataset, with the options of `convert`.

    >>> records | WriteDataset("gs://bucket/shards", label="target", id="name")

    The same dicts give the same dataset, in whatever order they come. The result is a PCollection
    of one element, the dataset's place, which appears once the dataset is whole.
    """

    def __init__(self, out: Path, **options: Unpack[Arguments]) -> None:
        super().__init__()
        check_names("WriteDataset", options)
        if options.get("train_only") or options.get("skip_corrupt"):
            raise UsageError("train_only and skip_corrupt are for files: use Convert")
        self._out, self._options = out, options

    def expand(self, records: Any) -> Any:
        relay, _ = _start(records.pipeline, None, self._out, self._options, False)
        return distributed.cleaned_up(distributed.from_records(records, relay), relay)


class Convert(beam.PTransform):  # type: ignore[misc]
    """`convert` as a step of a pipeline. Its result is that of `WriteDataset`.

    >>> pipeline | Convert("gs://bucket/*.tfrec", "gs://bucket/shards", label="target")
    """

    def __init__(
        self,
        src: Path | Sequence[Path],
        out: Path,
        *,
        map: MapFunction | None = None,
        **options: Unpack[Arguments],
    ) -> None:
        super().__init__()
        check_names("Convert", options)
        self._src, self._out, self._map, self._options = src, out, map, options

    def expand(self, begin: Any) -> Any:
        relay, task = _start(begin.pipeline, self._src, self._out, self._options, bool(self._map))
        committed = distributed.from_files(begin, relay, len(task.files), self._map)
        return distributed.cleaned_up(committed, relay)


def _start(
    pipeline: Any,
    src: Path | Sequence[Path] | None,
    out: Path,
    options: Mapping[str, Any],
    is_mapped: bool,
) -> tuple[Relay, Task]:
    root = resolved(output_place(out))
    output = Output.at(root)
    task = prepare("convert", src, root, options, is_mapped)
    _prepare_runner(pipeline, [root, *(file.path for file in task.files)])
    admit(output, task)
    for warning in task.warnings:
        _LOG.warning("%s", warning)
    return Relay.start(task, output), task


def _prepare_runner(pipeline: Any, places: Sequence[str]) -> None:
    if is_dataflow(type(pipeline.runner).__name__):
        prepare_dataflow(pipeline.options, places)


def _sum_up(numbered: Any, options: ScanOptions) -> tuple[int, Any]:
    scan = scan_file(numbered[1], options)
    return 0, (numbered[0], [scan.source, len(scan.rows), scan.stats])


def _describe(group: tuple[int, Iterable[Any]], options: ScanOptions) -> Iterator[tuple[int, Any]]:
    sources, counts, stats = zip(*(one for _, one in sorted(dict(group[1]).items())), strict=True)
    where = some([source.path for source in sources], 2)
    schema = infer_schema(merge_stats(stats), sum(counts), where, options)
    for warning in schema.warnings:
        _LOG.warning("%s", warning)
    interpreter = Interpreter(schema.features, options.specs)
    yield from enumerate(
        (source, count, interpreter) for source, count in zip(sources, counts, strict=True)
    )


def _read(group: tuple[int, Iterable[tuple[SourceFile, int, Interpreter]]]) -> Iterator[Any]:
    yield from interpreted(*next(iter(group[1])))
