"""The output folder. Replacing its manifest is the only step that changes what a reader sees.

Its work folder has a *journal* of the dataset files that any run may have left, a *receipt* for
each finished shard, and a note of the commit, so that a run killed at any moment can be finished.
"""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import BinaryIO

import xxhash

from tarfold.convert.layout import Plan, ShardPlan
from tarfold.convert.listing import WORK_FOLDER
from tarfold.convert.notes import load_note, save_note
from tarfold.shards.errors import DataError, os_errors
from tarfold.shards.manifest import DATASET_PATH, MANIFEST, Manifest, Shard, read_manifest
from tarfold.shards.places import Folder, is_remote, open_store, resolved
from tarfold.shards.storage import MissingFileError

_JOURNAL, _RECEIPT, _COMMIT, _SCRATCH = "journal-", "receipt-", "commit", "scratch"


@dataclass(frozen=True)
class Output:
    root: str
    #: A folder of this machine for spills. None on other machines, which use their own.
    scratch: str | None = None
    #: A hash of the manifest that was there at the start.
    before: str = ""

    @classmethod
    def at(cls, root: str, scratch: str | None = None) -> "Output":
        return cls(root, scratch, _hash(_live_bytes(open_store(root))))

    @property
    def store(self) -> Folder:
        return open_store(self.root)

    @property
    def work(self) -> Folder:
        return open_store(f"{self.root}/{WORK_FOLDER}")

    def scratch_path(self, name: str) -> str:
        assert self.scratch is not None
        return os.path.join(self.scratch, name)

    @contextmanager
    def temporary(self) -> Iterator[str]:
        """A local path from which a file can be moved into the output."""
        folder = self.scratch if is_remote(self.root) else self.work.url("")
        path = os.path.join(folder or tempfile.gettempdir(), f"{uuid.uuid4().hex}.tmp")
        try:
            with os_errors("write", path):
                os.makedirs(os.path.dirname(path), exist_ok=True)
            yield path
        finally:
            with suppress(OSError):
                os.remove(path)

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        """Write a file of the dataset, which gets its name once it is whole and on the disk."""
        with self.temporary() as temporary:
            shown = temporary if is_remote(self.root) else self.store.url(path)
            with os_errors("write", shown), open(temporary, "wb") as file:
                yield file
            self.store.move_in(temporary, path)

    def live_paths(self) -> set[str]:
        try:
            return read_manifest(self.store).paths if _live_bytes(self.store) is not None else set()
        except DataError as error:
            reason = str(error).splitlines()[0]
            raise DataError(
                f"will not write to {self.root}: {reason}", fix="another folder after -o"
            ) from None

    def expect(self, paths: Iterable[str]) -> None:
        """Note files that are to be deleted in the end, unless the manifest then lists them."""
        if data := "\n".join(sorted(paths)).encode():
            self.work.write(f"{_JOURNAL}{_hash(data)}", data)

    def unlisted_paths(self) -> set[str]:
        """What conversions wrote here, and the manifest does not list."""
        work = self.work
        texts = (work.read(name).decode(errors="replace") for name in self._names(_JOURNAL))
        paths = {
            line for text in texts for line in text.split("\n") if DATASET_PATH.fullmatch(line)
        }
        return paths - self.live_paths() if paths else paths

    def start(self, plan: Plan) -> list[ShardPlan]:
        """The shards that are still to be written. What another plan left makes way for them."""
        wanted = {path for shard in plan.shards for path in (shard.tar_path, shard.index_path)}
        self.store.delete(self.unlisted_paths() - wanted)
        self.expect(wanted)
        finished = self._finished(plan.shards)
        return [shard for shard in plan.shards if shard.number not in finished]

    def give_receipt(self, shard: Shard) -> None:
        save_note(self.work, _receipt(shard.tar.path), shard)

    def commit(self, plan: Plan, command: str) -> Manifest:
        """Write the manifest, if every planned sample is in a file of the right size."""
        written = self._finished(plan.shards)
        for planned in plan.shards:
            count = written[planned.number].samples if planned.number in written else 0
            if count != len(planned.rows):
                raise DataError(
                    f"{self.store.url(planned.tar_path)} should have "
                    f"{len(planned.rows):,} samples, but {count:,} were written",
                    fix="run the conversion again",
                )
        draft = plan.layout.manifest
        shards = dict(enumerate(draft.shards)) | written
        barred = (replace(shard, barred=plan.barred.get(n, ())) for n, shard in shards.items())
        manifest = replace(draft, shards=tuple(barred))
        data = manifest.to_json()
        # A bucket has no locks.
        if _hash(_live_bytes(self.store)) not in (self.before, _hash(data)):
            raise DataError(
                f"another conversion has written to {self.root} meanwhile", fix="run one at a time"
            )
        self.work.write(_COMMIT, f"{command} {_hash(data)}".encode())
        with self.create(MANIFEST) as file:
            file.write(data)
        return manifest

    def committed_by(self) -> str | None:
        """The command that wrote the manifest, if that was stopped before it had cleaned up."""
        with suppress(MissingFileError):
            command, _, manifest = self.work.read(_COMMIT).decode(errors="replace").partition(" ")
            if manifest == _hash(_live_bytes(self.store)):
                return command
        return None

    def has_finished_work(self) -> bool:
        spills = os.listdir(self.scratch) if self.scratch and os.path.isdir(self.scratch) else []
        return any(name.endswith(".scan") for name in (*spills, *self._names(""))) or bool(
            self._names(_RECEIPT) or self.committed_by()
        )

    def claim_scratch(self) -> None:
        """Remove the spills of a run that had another --work-dir, and note where this one's are."""
        if self._noted_scratch() != self.scratch:
            self._remove_scratch(self._noted_scratch())
        if self.scratch and self.scratch != self.work.url(""):
            self.work.write(_SCRATCH, os.fsencode(self.scratch))

    def clean_up(self) -> None:
        """Leave the dataset, if there is one, and all that tarfold did not write."""
        self.store.delete(self.unlisted_paths())
        for folder in (self._noted_scratch(), self.scratch):
            self._remove_scratch(folder)
        self.work.delete(name.path for name in self.work.list("") if name.path != _COMMIT)
        self.store.delete([f"{WORK_FOLDER}/{_COMMIT}"])

    def _noted_scratch(self) -> str | None:
        with suppress(MissingFileError):
            return os.fsdecode(self.work.read(_SCRATCH))
        return None

    def _remove_scratch(self, folder: str | None) -> None:
        if folder and os.path.basename(folder) == scratch_name(self.root):
            shutil.rmtree(folder, ignore_errors=True)

    def _names(self, start: str) -> list[str]:
        names = (entry.path for entry in self.work.list(""))
        return [name for name in names if name.startswith(start) and not name.endswith(".tmp")]

    def _finished(self, shards: Sequence[ShardPlan]) -> dict[int, Shard]:
        store, work, receipts = self.store, self.work, set(self._names(_RECEIPT))

        def checked(planned: ShardPlan) -> Shard | None:
            name = _receipt(planned.tar_path)
            shard: Shard | None = load_note(work, name) if name in receipts else None
            with suppress(MissingFileError):
                if shard and all(
                    store.entry(f.path).size == f.size for f in (shard.tar, shard.index)
                ):
                    return shard
            return None

        with ThreadPoolExecutor(store.concurrency) as pool:
            found = zip(shards, pool.map(checked, shards), strict=True)
            return {planned.number: shard for planned, shard in found if shard}


def scratch_name(root: str) -> str:
    """For spills outside the output: the same in every run of one user into one folder."""
    return f"{WORK_FOLDER}-{_hash(os.fsencode(f'{os.getuid()} {resolved(root)}'))}"


def _receipt(tar_path: str) -> str:
    return f"{_RECEIPT}{os.path.basename(tar_path).removesuffix('.tar')}"


def _live_bytes(store: Folder) -> bytes | None:
    with suppress(MissingFileError):
        return store.read(MANIFEST)
    return None


def _hash(data: bytes | None) -> str:
    return "" if data is None else xxhash.xxh3_64_hexdigest(data)
