"""What Dataflow needs before a job is sent: its options, places that it reaches, and this code."""

import atexit
import base64
import hashlib
import importlib
import os
import pickle
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from tarfold.convert.job.hosts import ManyMachines
from tarfold.convert.job.space import estimate_records
from tarfold.convert.plan.planner import BYTES_PER_RECORD, MAX_RECORDS
from tarfold.shards.copying import MapFunction, pickle_function
from tarfold.shards.errors import UsageError, needs_extra
from tarfold.shards.storage.places import is_remote

_SHIPPED = ("core", "shards", "convert", "beam_jobs")
#: What a worker takes before it plans. Dataflow's default one has 3.75 GB in all.
_WORKER_BYTES = 2 * 10**9
_NEEDED = {
    "project": (r"([a-z0-9.-]+:)?[a-z][a-z0-9-]*[a-z0-9]", "my-project"),
    "region": (r"[a-z]+(-[a-z]+)+[0-9]+", "us-central1"),
    "temp_location": (r"gs://[^/]+/.+", "gs://my-bucket/temp"),
}


def is_dataflow(runner: str) -> bool:
    """Say whether a runner's name is one of Dataflow's."""
    return runner.lower().removesuffix("runner").endswith("dataflow")


def check_dataflow(options: Any, places: Sequence[str]) -> None:
    """Refuse options and places that would fail only once the job has started."""
    from apache_beam.options.pipeline_options import GoogleCloudOptions

    cloud, wrong = options.view_as(GoogleCloudOptions), []
    for name, (pattern, _) in _NEEDED.items():
        if not re.fullmatch(pattern, (value := getattr(cloud, name)) or ""):
            wrong.append(f"--{name} {f'is {value!r}' if value else 'is missing'}")
    if wrong:
        example = " ".join(f"--{name}={value}" for name, (_, value) in _NEEDED.items())
        raise UsageError(
            "Dataflow needs a project's id, a region, and a gs:// folder for its own files",
            found=", ".join(wrong),
            fix=f"--runner DataflowRunner -- {example}",
        )
    for place in places:
        if not is_remote(place):
            raise UsageError(
                f"Dataflow's workers cannot reach {place}", fix="a gs:// URL in its place"
            )
    with needs_extra("dataflow"):
        importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")


def prepare_dataflow(options: Any, places: Sequence[str]) -> None:
    """Check the pipeline's options, and add a wheel of tarfold to the packages for its workers."""
    from apache_beam.options.pipeline_options import SetupOptions

    check_dataflow(options, places)
    setup = options.view_as(SetupOptions)
    packages = setup.extra_packages or []
    if not any(os.path.basename(path).startswith("tarfold-") for path in packages):
        folder = tempfile.mkdtemp(prefix="tarfold-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        setup.extra_packages = [*packages, str(build_wheel(Path(folder)))]


def fit_for_dataflow(host: ManyMachines, options: Any) -> int | None:
    """Make the host's `map` fit to travel, and return the memory that its planner should ask for.

    A machine type that the user has chosen is left alone.
    """
    known = options.get_all_options()
    packages = (os.path.basename(path) for path in known["extra_packages"] or ())
    has_own_code = known["setup_file"] or known["sdk_container_image"]
    if host.function and not (has_own_code or any(not p.startswith("tarfold-") for p in packages)):
        host.function = _WithItsModules.of(host.function)
    if known["machine_type"] or not host.task.splits:
        return None
    return _WORKER_BYTES + BYTES_PER_RECORD * min(estimate_records(host.task), MAX_RECORDS)


@dataclass(frozen=True)
class _WithItsModules:
    """A function that is pickled with the user's own modules, which no worker could import."""

    pickled: bytes

    @classmethod
    def of(cls, function: MapFunction) -> MapFunction:
        if (pickled := pickle_function(function)) is None:
            raise UsageError(
                "map cannot be sent to Dataflow's workers: with what it refers to, it cannot be "
                "pickled, or is past the limit of 16 MB",
                fix="make such objects inside the function, or ship its package with "
                "beam_options=['--setup_file=setup.py']",
            )
        return cls(pickled)

    @cached_property
    def _function(self) -> Any:
        return pickle.loads(self.pickled)

    def __call__(self, record: dict[str, Any]) -> Any:
        return self._function(record)


def build_wheel(folder: Path) -> Path:
    """Pack the modules that are running, since an install leaves no project to build.

    The native core is left out, since the workers may be another kind of machine. Its plain
    versions write the same shards.
    """
    version = metadata.version("tarfold")
    info = f"tarfold-{version}.dist-info"
    files = {}
    for name in _SHIPPED:
        root = Path(importlib.import_module(f"tarfold.{name}").__path__[0])
        for path in sorted([*root.rglob("*.py"), *root.rglob("*.binpb")]):
            files[f"tarfold/{name}/{path.relative_to(root).as_posix()}"] = path.read_bytes()
    lines = ["Metadata-Version: 2.1", "Name: tarfold", f"Version: {version}"]
    lines += (f"Requires-Dist: {requirement}" for requirement in _requirements())
    files[f"{info}/METADATA"] = "".join(f"{line}\n" for line in lines).encode()
    files[f"{info}/WHEEL"] = (
        b"Wheel-Version: 1.0\nGenerator: tarfold\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record = [f"{name},sha256={_sha256(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    wheel = folder / f"tarfold-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel


def _requirements() -> Iterator[str]:
    """Yield those of [convert], less Beam. Indexes' bytes depend on pyarrow's version."""
    for line in metadata.requires("tarfold") or ():
        requirement, _, marker = line.partition(";")
        name = re.split(r"[^\w-]", requirement)[0]
        if name in ("numpy", "pyarrow"):
            yield f"{name}=={metadata.version(name)}"
        elif name not in ("apache-beam", "tarfold") and (
            "extra" not in marker or "convert" in marker
        ):
            yield requirement.strip()


def _sha256(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
