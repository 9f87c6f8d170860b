"""`inspect` and `map` use all cores, with the results of one."""

import importlib
import os
import threading

import numpy as np
import pytest

from tarfold.beam_jobs import convert
from tarfold.cli.main import main
from tarfold.loader import Dataset
from tarfold.shards.errors import DataError
from tarfold.shards.workers import Workers

from support import numbered_records, tree, write_records

pytestmark = [pytest.mark.slow, pytest.mark.beam]


@pytest.fixture
def source(tmp_path):
    return write_records(tmp_path / "in", numbered_records(1000), "gzip")


def test_inspect_shares_even_one_compressed_file_among_processes(
    source, request, monkeypatch, capsys
):
    assert main(["inspect", str(source), "--json"]) == 0
    alone, calls, call = capsys.readouterr().out, [], Workers.call
    request.getfixturevalue("processes")
    monkeypatch.setattr(Workers, "call", lambda *a, **k: calls.append(a) or call(*a, **k))
    assert main(["inspect", str(source), "--json"]) == 0
    assert capsys.readouterr().out == alone
    assert len(calls) > 10


def test_map_gives_the_same_bytes_in_processes(source, tmp_path, request):
    convert(source, tmp_path / "one", map=lambda record: record | {"x": record["x"] * 2})
    request.getfixturevalue("processes")
    convert(source, tmp_path / "two", map=lambda record: record | {"x": record["x"] * 2})
    assert tree(tmp_path / "one") == tree(tmp_path / "two")


def test_map_shares_even_one_file_among_processes(source, tmp_path, processes):
    def mark(record):
        (tmp_path / f"pid-{os.getpid()}").touch()
        return record

    convert(source, tmp_path / "out", map=mark)
    assert len(list(tmp_path.glob("pid-*"))) == 3  # with this one


@pytest.mark.parametrize("folder", ["mine", "site-packages"])
def test_a_map_sees_what_the_program_has_set_in_a_module(
    source, tmp_path, processes, monkeypatch, folder
):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / f"prep_{folder[0]}.py").write_text(
        "import itertools\nSHIFT, COUNTER = 0, itertools.count()\n"
        "def shift(): return SHIFT\n"
        "def shifted(record): return {'n': record['n'] + shift()}\n"
        "def counted(record): return {'n': next(COUNTER)}\n"
    )
    monkeypatch.syspath_prepend(tmp_path / folder)
    prep = importlib.import_module(f"prep_{folder[0]}")
    prep.SHIFT = 5
    for function, first in ((prep.shifted, 5), (prep.counted, 0)):
        convert(source, tmp_path / "out", map=function, overwrite=True)
        found = Dataset(tmp_path / "out").table()["n"].to_pylist()
        assert sorted(found) == list(range(first, first + 1000))


def test_a_label_that_changes_its_type_between_runs_is_named(source, tmp_path):
    with pytest.raises(DataError, match=r"'y' is int64 in record 0 .* but bytes in record 256"):
        convert(
            source, tmp_path / "out", map=lambda r: {"y": 1 if r["n"] < 256 else "a"}, label="y"
        )


def test_a_map_that_keeps_state_or_cannot_be_copied_is_called_itself(source, tmp_path, processes):
    rare, rng, lock = [], np.random.default_rng(0), threading.Lock()
    functions = {
        "rare": lambda record: (record["n"] == 700 and rare.append(700)) or record,
        "random": lambda record: record | {"draw": int(rng.integers(2**62))},
        "locked": lambda record: record | {"is_locked": lock.locked()},
    }
    for name, function in functions.items():
        convert(source, tmp_path / name, map=function)
        assert sorted(Dataset(tmp_path / name).table()["n"].to_pylist()) == list(range(1000))
    assert rare == [700]
    assert len(set(Dataset(tmp_path / "random").table()["draw"].to_pylist())) == 1000


def test_a_maps_error_in_a_process_is_raised_as_it_is(source, tmp_path, processes):
    with pytest.raises(ZeroDivisionError, match="in the map of record 700"):
        convert(source, tmp_path / "out", map=lambda record: {"y": 1 / (record["n"] - 700)})
