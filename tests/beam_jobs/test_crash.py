"""Killing a conversion at any moment, and running the same command again."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time

import pytest

from tarfold import beam_jobs
from tarfold.beam_jobs import convert
from tarfold.convert import checkpoints
from tarfold.convert.destinations import new_shards
from tarfold.convert.job import steps
from tarfold.loader import Dataset
from tarfold.shards import DataError, StorageError, TarfoldError
from tarfold.shards.storage.places import open_store

from support import numbered_records, tree, write_records
from support.direct import run_directly

pytestmark = pytest.mark.beam

# Forks for each run, so that Beam is imported once. A run is killed just before its Nth change.
KILLER = """if True:
    import gc, itertools, json, os, sys, warnings
    from tarfold.beam_jobs.importing import skip_beams_extras
    skip_beams_extras()
    import tarfold.beam_jobs.pipeline
    from tarfold import beam_jobs
    from tarfold.shards.storage.remote.session import Session

    def deadly(function, is_change=lambda *args: True):
        def call(*args, **options):
            if is_change(*args) and next(changes) == moment:
                os.kill(os.getpid(), 9)
            return function(*args, **options)
        return call

    os.replace, os.remove, os.rmdir = map(deadly, (os.replace, os.remove, os.rmdir))
    Session.call = deadly(Session.call, lambda _, action, *rest: action in ("write", "delete"))
    os.fsync = lambda descriptor: None  # a kill loses nothing that the system has
    warnings.simplefilter("ignore")
    gc.freeze()
    for line in sys.stdin:
        moment, verb, args, options, environment = json.loads(line)
        os.environ.update(environment)
        changes = itertools.count()
        if not os.fork():
            getattr(beam_jobs, verb)(*args, **options)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture(scope="module")
def killer():
    command = [sys.executable, "-c", KILLER]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as process:
        yield process


@pytest.fixture
def source(tmp_path):
    write_records(tmp_path / "in/a", numbered_records(20), "gzip")
    write_records(tmp_path / "in/b", numbered_records(20, 20))
    return tmp_path / "in"


@pytest.mark.slow
@pytest.mark.parametrize("case", ["convert", "overwrite", "append", "reshard", "part", "bucket"])
def test_a_kill_at_any_moment_leaves_a_whole_dataset_or_none_and_a_rerun_finishes(
    source, tmp_path, cloud, killer, case, monkeypatch
):
    monkeypatch.setattr("tarfold.beam_jobs.runners._run_pipeline", run_directly)  # for the reruns
    convert(
        write_records(tmp_path / "old.tfrec", numbered_records(10, 100)), tmp_path / "old", folds=2
    )
    verb, src, options = "convert", source, {"folds": 2}
    if case == "reshard":
        verb, src, options = "reshard", tmp_path / "old", {"seed": 1}
    options |= {"overwrite": case in ("overwrite", "bucket"), "append": case == "append"}
    if case == "part":
        options |= {"part": "2/2", "work_dir": str(tmp_path / "spill")}
    before = tree(tmp_path / "old") if options["overwrite"] or options["append"] else {}
    before |= {"fold-00/mine.tar": b"mine"}

    def fresh(name):
        if case == "bucket":
            return cloud.upload(name, before), lambda: cloud.tree(name)
        for path, data in before.items():
            open_store(tmp_path / name).write(path, data)
        return str(tmp_path / name), lambda: tree(tmp_path / name)

    out, files = fresh("unbroken")
    getattr(beam_jobs, verb)(src, out, **options)
    wanted, seen = files(), set()
    for moment in range(0, 500, {"overwrite": 2, "bucket": 4}.get(case, 3)):
        out, files = fresh(f"out{moment}")
        print(
            json.dumps([moment, verb, [str(src), out], options, dict(os.environ)]),
            file=killer.stdin,
        )
        status, left = int(killer.stdout.readline()), files()
        if status == 0:
            break
        assert status == -signal.SIGKILL
        is_new = left.get("manifest.json") == wanted["manifest.json"]
        seen.add(is_new)
        assert left.items() >= (wanted if is_new else before).items()
        assert is_new or left.get("manifest.json") == before.get("manifest.json")
        if left != wanted:
            getattr(beam_jobs, verb)(src, out, **options)
        assert files() == wanted
    assert (status, seen, left) == (0, {False, True}, wanted)
    assert not list(tmp_path.glob("spill/*/*"))


@pytest.fixture
def calls(monkeypatch):
    """The files scanned and the shards written. The third shard fails until `calls.clear()`."""
    log, scan, write = ["fail"], new_shards.scan_source, new_shards.write_shard

    def scanning(source, *args, **options):
        log.append(source.name)
        return scan(source, *args, **options)

    def writing(plan, *args, **options):
        if plan.number == 2 and "fail" in log:
            raise StorageError("the disk is gone")
        log.append(plan.number)
        return write(plan, *args, **options)

    monkeypatch.setattr("tarfold.convert.scan.cores.available_cpus", lambda: 1)
    monkeypatch.setattr(new_shards, "scan_source", scanning)
    monkeypatch.setattr(new_shards, "write_shard", writing)
    return log


@pytest.fixture
def stopped(source, tmp_path, calls):
    with pytest.raises(StorageError, match="the disk is gone"):
        convert(source, tmp_path / "out")
    calls.clear()
    return tmp_path / "out"


def test_a_rerun_neither_scans_nor_writes_what_is_finished(source, stopped, calls, tmp_path):
    convert(source, stopped)
    assert calls == [2, 3, 4]
    convert(source, tmp_path / "unbroken")
    assert tree(stopped) == tree(tmp_path / "unbroken")


def test_a_mistyped_rerun_costs_no_finished_shard(source, stopped, calls):
    with pytest.raises(DataError, match="no feature named"):
        convert(source, stopped, label="nope")
    convert(source, stopped)
    assert [call for call in calls if isinstance(call, int)] == [2, 3, 4]


def test_a_source_changed_between_runs_is_scanned_again_even_with_its_old_size_and_time(
    source, stopped, calls
):
    status = (source / "b").stat()
    write_records(source / "b", numbered_records(20, 21))
    os.utime(source / "b", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (source / "b").stat().st_size == status.st_size
    convert(source, stopped)
    assert calls == ["b", 0, 1, 2, 3, 4]
    assert sorted(Dataset(stopped).table()["n"].to_pylist()) == [*range(20), *range(21, 41)]
    assert len(tree(stopped)) == 11


def test_work_that_was_damaged_meanwhile_is_done_again(source, stopped, calls, tmp_path):
    for path in (*stopped.glob(".tarfold-work/*.s*"), *stopped.glob("fold-00/*")):
        path.write_bytes(path.read_bytes()[:-1])
    convert(source, stopped)
    assert sorted(map(str, calls)) == ["0", "2", "3", "4", "a", "b"]
    convert(source, tmp_path / "unbroken")
    assert tree(stopped) == tree(tmp_path / "unbroken")


def test_a_work_folder_can_neither_run_code_nor_delete_other_files(source, tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    work = open_store(tmp_path / "out/.tarfold-work")
    hostile = pickle.dumps(Hostile())
    work.write("note", checkpoints._checksum(hostile) + hostile)
    assert checkpoints.Checkpoints(work).find("note", object) is None
    work.write("journal-0", f"../in/a\n{source}/b\n".encode())
    work.write("scratch", os.fsencode(source))
    convert(source, tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]
    assert set(tree(source)) == {"a", "b"}


def test_two_conversions_into_one_bucket_cannot_both_commit(source, cloud, tmp_path, monkeypatch):
    convert(source, tmp_path / "theirs", seed=1)
    plan = steps.make_plan
    monkeypatch.setattr(
        steps,
        "make_plan",
        lambda *args: cloud.upload("out", tree(tmp_path / "theirs")) and plan(*args),
    )
    with pytest.raises(DataError, match="another conversion has written"):
        convert(source, f"{cloud.url}/out")
    assert cloud.tree("out") == tree(tmp_path / "theirs")


def test_a_worker_that_dies_is_an_error_and_no_hang(source, tmp_path, processes, monkeypatch):
    plan = steps.plan

    def kill_them(host, scans):
        for worker in host.cores._workers._all:
            worker.process.kill()
        return plan(host, scans)

    monkeypatch.setattr(steps, "plan", kill_them)
    with pytest.raises(TarfoldError, match=r"worker process \d+ ended by SIGKILL"):
        convert(source, tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_or_a_kill_ends_the_workers_too_and_keeps_the_work(source, cloud, tmp_path, how):
    code = """if True:
        import signal, sys
        from tarfold.convert.scan import cores
        from tarfold.cli.main import main
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        cores.worker_count = lambda splits: 2
        sys.exit(main())
    """
    stuck = lambda request: request.method == "PUT" and "fold-01" in request.path  # noqa: E731
    cloud.fault = lambda request: 503 if stuck(request) else None
    arguments = [
        "convert",
        str(source),
        "-o",
        f"{cloud.url}/out",
        "--work-dir",
        str(tmp_path / "w"),
    ]
    with subprocess.Popen(
        [sys.executable, "-c", code, *arguments], stderr=-1, text=True
    ) as process:
        while not any(map(stuck, cloud.log)):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(how)
        said = process.stderr.read()  # which ends only when the workers, who share it, have
    assert "Traceback" not in said
    assert ("the same command goes on from there\ninterrupted" in said) == (how == signal.SIGINT)
    cloud.fault = lambda request: None
    convert(source, f"{cloud.url}/out")
    convert(source, tmp_path / "unbroken")
    assert cloud.tree("out") == tree(tmp_path / "unbroken")
    assert not list(tmp_path.glob("w/*"))


def test_a_rerun_in_a_folder_that_has_moved_scans_nothing_again(source, stopped, calls, tmp_path):
    convert(source, stopped.rename(tmp_path / "moved"))
    assert calls == [2, 3, 4]
