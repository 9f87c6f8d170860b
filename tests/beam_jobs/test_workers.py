"""Workers that have only what a job ships: they run the core, compile it, or go without."""

import os
import zipfile
from contextlib import contextmanager

import apache_beam as beam
import dask
import distributed
import numpy as np
import pytest
from apache_beam.metrics import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions

from tarfold import core
from tarfold.beam_jobs import Convert, convert, index, worker_core
from tarfold.beam_jobs.wheel import build_wheel
from tarfold.core.building import BuildError, compile_module

from support import Steps, encode, pixels, tree, warnings_of, write_records
from support.workers import dask_worker, new_environment

pytestmark = [pytest.mark.slow, pytest.mark.beam]

LIBRARY = "tarfold/core/_native.abi3.so"
#: Where an ELF file names its kind of CPU, and RISC-V's number.
ELF_MACHINE, OTHER_MACHINE = 18, b"\xf3\x00"
OPTIONS = {"label": "label", "folds": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has episodes in `in`, and what this machine makes of them."""
    folder, rng = tmp_path_factory.mktemp("episodes"), np.random.default_rng(0)
    for part, compression in enumerate(["none", "gzip"]):
        episodes = [
            {
                "frames": [
                    encode(pixels(seed=100 * part + 10 * n + step), "JPEG") for step in range(4 + n)
                ],
                "tokens": rng.integers(30_000, size=5000),
                "action": Steps(list(rng.random((4 + n, 7), np.float32))),
                "label": n % 2,
            }
            for n in range(6)
        ]
        write_records(folder / f"in/{part}", episodes, compression)
    for command in (convert, index):
        assert not warnings_of(command, folder / "in", folder / command.__name__, **OPTIONS)
    assert list(folder.glob("index/index/*.steps"))
    return folder


@pytest.fixture
def wheel(native, tmp_path):
    if getattr(native, "IS_TUNED", True):
        pytest.skip("this build of the core is not sent to workers")
    return build_wheel(tmp_path)


@contextmanager
def cluster(python, path, monkeypatch):
    """Give the client of one worker, and the options that run a job there."""
    monkeypatch.setattr("distributed.utils._get_ip", lambda *args, **options: "127.0.0.1")
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        distributed.LocalCluster(
            n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=quiet
        ) as own,
        dask_worker(python, own.scheduler_address, path),
        distributed.Client(own, set_as_default=False) as client,
    ):
        client.wait_for_workers(1, timeout=120)
        flags = [f"--dask_client_address={own.scheduler_address}"]
        yield client, {"runner": "DaskRunner", "beam_options": flags}


@pytest.mark.parametrize("case", ["it fits", "it is compiled", "it cannot be had"])
def test_a_clean_worker_writes_the_local_bytes_and_says_if_it_lacks_the_core(
    folder, wheel, tmp_path, monkeypatch, case
):
    python = new_environment(tmp_path / "worker", wheel)
    [library] = tmp_path.glob(f"worker/lib/*/site-packages/{LIBRARY}")
    if case != "it fits":
        with library.open("r+b") as file:
            file.seek(ELF_MACHINE)
            file.write(OTHER_MACHINE)

    def look():
        import importlib.util

        from tarfold import core

        others = [name for name in ("torch", "pytest") if importlib.util.find_spec(name)]
        return others, core.__file__, core.is_native and core.native.__file__

    path = os.environ["PATH"] if case == "it is compiled" else ""
    with cluster(python, path, monkeypatch) as (client, running):
        for command in (convert, index):
            here, there = folder / command.__name__, folder / f"{command.__name__}, where {case}"
            warnings = warnings_of(command, folder / "in", there, **OPTIONS, **running)
            assert tree(there) == tree(here)
            assert bool(warnings) == (case == "it cannot be had")
        [(others, package, running_library)] = client.run(look).values()
    assert (others, package) == ([], str(library.with_name("__init__.py")))
    if case == "it fits":
        assert running_library == str(library)
    elif case == "it is compiled":
        assert "tarfold-core-" in running_library
    else:
        assert running_library is False
        assert warnings.startswith("1 worker process ran in plain Python")
        assert "cannot be loaded" in warnings and "there is no C compiler" in warnings


def test_the_wheel_asks_for_what_converting_needs_and_has_no_jpeg_decoder(wheel):
    archive = zipfile.ZipFile(wheel)
    needs = archive.read("tarfold-0.3.0.dist-info/METADATA").decode()
    assert all(name in needs for name in ("pyarrow==", "obstore", "braceexpand", "protobuf"))
    assert not any(name in needs for name in ("torch", "beam"))
    assert [name for name in archive.namelist() if name.endswith(".so")] == [LIBRARY]
    assert b"libjpeg.so" not in archive.read(LIBRARY)


@pytest.mark.parametrize(
    ("name", "value"),
    [("tarfold.core.native.IS_TUNED", True), ("tarfold.core.absence", "was not built")],
)
def test_a_launcher_with_no_library_for_other_cpus_sends_the_source(
    native, tmp_path, monkeypatch, name, value
):
    monkeypatch.setattr(name, value, raising=False)
    names = zipfile.ZipFile(build_wheel(tmp_path)).namelist()
    assert LIBRARY not in names
    assert "tarfold/core/src/python/module.c" in names


def test_a_users_own_pipeline_logs_and_counts_a_fallback(folder, plain, monkeypatch, caplog):
    monkeypatch.setattr(core, "absence", "was not built")
    monkeypatch.setattr(worker_core, "_compile_once", worker_core._compile_once.__wrapped__)
    monkeypatch.setenv("CC", "false")
    pipeline = beam.Pipeline("FnApiRunner", PipelineOptions([]))
    pipeline | Convert(folder / "in", folder / "own", **OPTIONS)
    counters = pipeline.run().metrics().query(MetricsFilter().with_name("workers_without_core"))
    assert [one.committed for one in counters["counters"]] == [1]
    assert "1 worker process ran in plain Python" in caplog.text
    assert tree(folder / "own") == tree(folder / "convert")


def test_a_failed_build_gives_the_compilers_reason(native, tmp_path):
    with pytest.raises(BuildError, match=r"failed: .*absent\.h"):
        compile_module("_jpeg", tmp_path, ["-include", "absent.h"])
