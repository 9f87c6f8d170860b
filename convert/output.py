"""The output folder. Replacing its manifest is the only step that changes what a reader sees."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import BinaryIO

from tarfold.convert.layout import Plan
from tarfold.convert.sources import WORK_FOLDER, Path
from tarfold.shards.errors import DataError, StorageError, UsageError, explain, os_errors
from tarfold.shards.manifest import MANIFEST, Manifest, Shard, read_manifest
from tarfold.shards.storage import LocalStore

#: In the work folder: the dataset files that this run, or a killed one, may have left behind.
_JOURNAL = "journal"


@dataclass(frozen=True)
class Output:
    root: str

    def work_path(self, name: str) -> str:
        return os.path.join(self.root, WORK_FOLDER, name)

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        """Write a file of the dataset, which gets its name once it is whole and on the disk."""
        target, temporary = os.path.join(self.root, path), self.work_path(uuid.uuid4().hex)
        with os_errors("write", target):
            with open(temporary, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(temporary, target)

    def expect(self, paths: Iterable[str]) -> None:
        """Note files that are to be deleted in the end, unless the manifest then lists them."""
        journal = self.work_path(_JOURNAL)
        with os_errors("write", journal), open(journal, "a", encoding="utf-8") as file:
            file.writelines(f"{path}\n" for path in paths)

    def commit(self, plan: Plan, written: Iterable[Shard]) -> Manifest:
        """Write the manifest, if every planned sample is in a file of the right size."""
        by_path = {shard.tar.path: shard for shard in written}
        for planned in plan.shards:
            shard = by_path.get(planned.tar_path)
            count = shard.samples if shard and self._holds(shard) else 0
            if count != len(planned.rows):
                raise DataError(
                    explain(
                        f"{os.path.join(self.root, planned.tar_path)} should have "
                        f"{len(planned.rows):,} samples, but {count:,} were written",
                        fix="run the conversion again",
                    )
                )
        draft = plan.layout.manifest
        shards = (*draft.shards, *(by_path[one.tar_path] for one in plan.shards))
        barred = (replace(shard, barred=plan.barred.get(n, ())) for n, shard in enumerate(shards))
        manifest = replace(draft, shards=tuple(barred))
        with self.create(MANIFEST) as file:
            file.write(manifest.to_json())
        return manifest

    def _holds(self, shard: Shard) -> bool:
        files = {os.path.join(self.root, file.path): file.size for file in (shard.tar, shard.index)}
        return all(os.path.isfile(at) and os.path.getsize(at) == n for at, n in files.items())


def output_path(out: Path) -> str:
    text = os.fspath(out)
    if "://" in text or not text:
        raise UsageError(
            explain(
                f"cannot write to {text!r}: the output must be a local folder",
                fix="convert to a folder, then copy that to the bucket",
            )
        )
    return os.path.expanduser(text)


@contextmanager
def open_output(root: str, may_hold_one: bool) -> Iterator[Output]:
    """Hold the folder for one conversion. However that ends, only a whole dataset is left."""
    is_new = not os.path.lexists(root)
    with os_errors("create the folder", root):
        os.makedirs(root, exist_ok=True)
    output = Output(root)
    with _locked(root):
        old = _live_paths(root)
        if old and not may_hold_one:
            raise DataError(
                explain(
                    f"{root} already holds a dataset",
                    fix="another folder after -o, or --append, or --overwrite to replace it",
                )
            )
        with os_errors("write to", root):
            os.makedirs(output.work_path(""), exist_ok=True)
        try:
            output.expect(old)
            yield output
        finally:
            _clean_up(output)
            if is_new:
                with suppress(OSError):  # a folder with a dataset in it stays
                    os.rmdir(root)


@contextmanager
def _locked(root: str) -> Iterator[None]:
    """The system drops this lock when the process dies, so it never blocks a later run."""
    with os_errors("open", root):
        folder = os.open(root, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StorageError(
                explain(f"another conversion is writing to {root}", fix="wait for it to end")
            ) from None
        except OSError:
            pass  # some network file systems have no locks
        yield
    finally:
        os.close(folder)


def _live_paths(root: str) -> set[str]:
    if not os.path.lexists(os.path.join(root, MANIFEST)):
        return set()
    try:
        return read_manifest(LocalStore(root)).paths
    except DataError as error:
        reason = str(error).splitlines()[0]
        raise DataError(
            explain(f"will not write to {root}: {reason}", fix="another folder after -o")
        ) from None


def _clean_up(output: Output) -> None:
    with suppress(FileNotFoundError), open(output.work_path(_JOURNAL), encoding="utf-8") as file:
        stale = set(file.read().splitlines()) - _live_paths(output.root)
        for path in stale:
            with suppress(OSError):
                os.remove(os.path.join(output.root, path))
        for folder in {os.path.dirname(path) for path in stale} - {""}:
            with suppress(OSError):  # one that still has files stays
                os.rmdir(os.path.join(output.root, folder))
    shutil.rmtree(output.work_path(""), ignore_errors=True)
