"""Saying before the long part starts that the disk will not do."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from tarfold.convert.cut import stored_sizes
from tarfold.convert.infer import infer_schema
from tarfold.convert.layout import ShardPlan
from tarfold.convert.output import Output
from tarfold.convert.scan import ScanOptions, merge_stats, scan_file
from tarfold.convert.survey import bytes_read
from tarfold.convert.task import Task
from tarfold.shards.errors import DataError, StorageError
from tarfold.shards.places import is_remote
from tarfold.shards.sizes import size_text

_SAMPLED_FILES, _SAMPLED_RECORDS = 8, 64
#: No sources swell more than this, so with as much room nothing needs to be read.
_AMPLE = 200
#: An estimate from a sample only stops the job if that is sure not to fit.
_DOUBT = 0.8


def check_room(task: Task, output: Output, writers: int) -> Iterator[str]:
    """From a sample of the records. Yields warnings for disks that may just be too small."""
    total = sum(file.size for file in task.files)
    if all(_free(folder) > _AMPLE * total for folder in _folders(output)):
        return
    payload, stored = _growth(task)
    part = task.options.part
    if part and not task.is_mapped:
        spill = payload * total / part[1] * any(file.needs_spill for file in task.files)
    else:
        spill = payload * sum(file.size for file in task.files if file.needs_spill)
    shards = stored * total / (part[1] if part else 1)
    # What an earlier run of the command left is used again, or makes way.
    left = sum(entry.size for entry in output.work.list(""))
    if output.scratch and output.scratch != output.work.url(""):
        left += sum(entry.stat().st_size for entry in os.scandir(output.scratch))
    left += sum(_size(output.store.url(path)) for path in output.unlisted_paths())
    for folder, need in _needs(task, output, spill, shards, writers).items():
        if need * _DOUBT > _free(folder) + left:
            raise _too_small(task, folder, need, _free(folder) + left)
        if need > _free(folder) + left:
            yield str(_too_small(task, folder, need, _free(folder) + left)).splitlines()[0]


def check_room_for(
    shards: Sequence[ShardPlan], task: Task, output: Output, writers: int, will_spill: bool
) -> None:
    """From the plan, which knows the sizes."""
    spill = sum(float(shard.rows["size"].sum()) for shard in shards) * will_spill
    stored = sum(float(shard.sizes.sum(dtype=float)) for shard in shards)
    for folder, need in _needs(task, output, spill, stored, writers).items():
        if need > _free(folder):
            raise _too_small(task, folder, need, _free(folder))


def _needs(
    task: Task, output: Output, spill: float, shards: float, writers: int
) -> dict[str, float]:
    """Bytes by folder, one for each disk."""
    scratch, *root = _folders(output)
    under_way = min(writers * task.options.shard_size, shards)
    if not root:
        return {scratch: spill + under_way}
    if os.stat(scratch).st_dev != os.stat(root[0]).st_dev:
        return {scratch: spill, root[0]: shards}
    # A part's spills go one by one, as their shards are written.
    is_freed = task.options.part and not task.is_mapped
    return {root[0]: max(spill, shards) + min(spill, under_way) if is_freed else spill + shards}


def _growth(task: Task) -> tuple[float, float]:
    """Bytes of records, and bytes of shards, per byte of the sources."""
    files, reading = task.files, task.reading
    if any(file.kind != "tfrecord" for file in files):
        is_kept_whole = not (task.is_mapped or reading.only or reading.specs)
        return 0.2, 0.9 * is_kept_whole  # small samples are mostly headers, which no spill has
    with suppress(DataError):  # the scan will say what is wrong
        sampled = files[:: -(-len(files) // _SAMPLED_FILES)]
        scans = [scan_file(file, reading, limit=_SAMPLED_RECORDS) for file in sampled]
        sizes = np.concatenate([scan.rows["size"] for scan in scans]).astype(np.int64)
        stats = merge_stats(scan.stats for scan in scans)
        kept = {key: one for key, one in stats.items() if not reading.skips(key[0])}
        schema = infer_schema(kept, len(sizes), "", ScanOptions(known=reading.all_specs))
        read = sum(map(bytes_read, scans))
        stored = 0 if task.is_mapped else stored_sizes(schema, sizes).sum()
        return float(sizes.sum() / read), float(stored / read)
    return 0, 0


def _folders(output: Output) -> list[str]:
    assert output.scratch is not None
    return [output.scratch] if is_remote(output.root) else [output.scratch, output.root]


def _free(folder: str) -> int:
    usage = shutil.disk_usage(folder)
    return usage.free if usage.total else 2**62  # some network file systems do not tell


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _too_small(task: Task, folder: str, need: float, free: int) -> StorageError:
    parts = int(need * (task.options.part or (1, 1))[1] / max(free, 1) * 1.25) + 1
    return StorageError(
        f"the conversion needs about {size_text(need)} in {folder}, and {size_text(free)} are free",
        fix=f"--work-dir on another disk, a bucket after -o, or --part 1/{parts} "
        f"to --part {parts}/{parts}, one at a time",
    )
