"""Leaving, Ctrl-C and a fork never wait for ever."""

import signal
import subprocess
import sys
import threading

import pytest

from tarfold.loader import Dataset, Loader

from support import numbered_records, run_python, tfrecord_bytes, tree, write_records


@pytest.fixture
def dripping(cloud):
    """Is set once a download has begun that will never end."""
    begun = threading.Event()

    def fault(request):
        is_later = request.path.endswith(".tar") and "000000" not in request.path
        if request.method == "GET" and (is_later or request.path.endswith(".tfrec")):
            begun.set()
            return "drip"
        return None

    cloud.fault = fault
    return begun


def test_break_does_not_wait_for_a_download(cloud, heavy, dripping):
    for _ in Loader(Dataset(cloud.upload("data", tree(heavy))).select([0] * 80 + [499] * 80), 1):
        if dripping.wait(0.05):
            break
    else:
        pytest.fail("nothing dripped")
    assert not cloud.closed.is_set()


PROGRAMS = {
    "a loader": "list(Loader(Dataset(url), 10))",
    "one sample": "Dataset(url)[499]",
    "verify": "sys.exit(main(['verify', url]))",
    "convert": "sys.exit(main(['convert', url + '/0.tfrec', '-o', 'out']))",
}


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_ctrl_c_does_not_wait_for_a_download(cloud, heavy, dripping, tmp_path, program):
    url = cloud.upload("data", {**tree(heavy), "0.tfrec": tfrecord_bytes(numbered_records(99))})
    imports = "Dataset, Loader" if "Loader" in program else "Dataset"
    code = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"from tarfold.loader import {imports}; from tarfold.cli.main import main\n"
        f"url = {url!r}; {program}"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", code], cwd=tmp_path, stderr=subprocess.DEVNULL
    )
    try:
        assert dripping.wait(120)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) in (-signal.SIGINT, 128 + signal.SIGINT)
    finally:
        process.kill()


@pytest.mark.slow
def test_an_iterator_from_before_a_fork_is_refused_in_the_child_alone(numbered, tmp_path):
    code = """
        import os
        from tarfold.convert import read_tfrecords
        from tarfold.loader import Dataset, Loader, TarfoldError

        ds = Dataset(sys.argv[1])
        for items in (Loader(ds, 10), ds.webdataset(), read_tfrecords(sys.argv[2])):
            next(begun := iter(items))
            if not os.fork():
                try:
                    list(begun)
                except TarfoldError as error:
                    print("before a fork" in str(error), len(list(Loader(ds, 500))), flush=True)
                os._exit(0)
            os.wait()
            print(len(list(begun)), flush=True)
    """
    said = run_python(code, numbered, write_records(tmp_path / "in", numbered_records(900)))
    assert said.splitlines() == ["True 2", "99", "True 2", "999", "True 2", "899"]


@pytest.mark.slow
def test_the_collector_may_end_a_dropped_pass_while_it_holds_a_lock_that_stopping_takes(numbered):
    code = """
        import faulthandler, gc, threading, time
        from tarfold.loader import Dataset, Loader

        faulthandler.dump_traceback_later(60, exit=True)
        gc.disable()
        lock = threading.Lock()

        def transform(batch):
            with lock:
                return batch

        cycle = [iter(Loader(Dataset(sys.argv[1]), 8, batch_transform=transform, threads=2))]
        cycle.append(cycle)
        next(cycle[0])
        time.sleep(0.5)  # for the batches that are made ahead
        lock.acquire()
        next(cycle[0])  # which gives the threads one more task
        time.sleep(0.1)
        del cycle
        gc.collect()
        lock.release()
        while any(one.name.startswith("tarfold") for one in threading.enumerate()):
            time.sleep(0.01)
    """
    run_python(code, numbered)


@pytest.mark.slow
def test_a_pass_that_is_still_open_when_python_ends_prints_nothing(numbered):
    code = """import sys, torch
from tarfold.loader import Dataset, Loader
torch.kept = iter(Loader(Dataset(sys.argv[1]), 4, shuffle=True))
next(torch.kept), next(torch.kept)"""
    done = subprocess.run([sys.executable, "-c", code, numbered], capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (0, 1), done.stderr
