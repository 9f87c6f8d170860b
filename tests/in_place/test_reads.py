"""Sorted sources mix well, and a rank reads little more than its share of data and index."""

import gzip
import io
import shutil
import zlib
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tarfold.beam_jobs import convert
from tarfold.cli.main import main
from tarfold.convert.sources.inflate import Inflater, RestartFinder
from tarfold.loader import Dataset, Loader
from tarfold.loader.order import Order
from tarfold.loader.order.spread import SpreadTape
from tarfold.shards import DataError
from tarfold.shards.format.restarts import MARK, NO_WINDOW, resume
from tarfold.shards.storage.local import LocalStore

from support import (
    assert_same,
    chunks_of,
    indexed,
    numbered_records,
    tfrecord_bytes,
    write_records,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def reads(monkeypatch):
    """The (suffix, bytes) of each read, with all files read as a bucket's are."""
    found, read = [], LocalStore.read_ranges

    def logged(self, path, ranges, size):
        found.extend((path.rpartition(".")[2], stop - start) for start, stop in ranges)
        return read(self, path, ranges, size)

    monkeypatch.setattr(LocalStore, "read_ranges", logged)
    monkeypatch.setattr(LocalStore, "local_path", lambda self, path: None)
    return found


@settings(max_examples=40)
@given(
    st.integers(640, 60_000),
    st.sampled_from([50, 5000, 10**5, 10**7]),
    st.booleans(),
    st.integers(0, 99),
)
def test_every_batch_of_64_has_8_of_10_sorted_classes(samples, size, is_compressed, seed):
    order = Order(SpreadTape(samples, size, seed, is_compressed), 64, True, True)
    steps = np.concatenate([order.positions(0, chunk, range(64)) for chunk in chunks_of(order)])
    counts = (steps[..., None] * 10 // samples == np.arange(10)).sum(axis=1)
    assert len(np.unique(steps)) == steps.size
    assert (counts > 0).sum(axis=1).min() >= 8
    assert len(np.unique(counts, axis=0)) > len(steps) / 2


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "most"), [("none", 1.4), ("gzip", 2)])
@pytest.mark.parametrize(("size", "count"), [(30_000, 1500), (600, 50_000)])
def test_the_ranks_read_little_more_than_they_deliver(tmp_path, reads, kind, most, size, count):
    rng = np.random.default_rng(0)
    records = [{"x": rng.bytes(size), "y": n * 10 // count} for n in range(count)]
    data = tfrecord_bytes(records)
    (tmp_path / "in.src").write_bytes(gzip.compress(data, 1) if kind == "gzip" else data)
    indexed(tmp_path / "in.src", tmp_path / "out", label="y", features={"x": f"uint8[{size}]"})
    rows = []
    for rank in range(2):
        train, _ = Dataset(tmp_path / "out").split(0)
        for batch in Loader(train, 64, shuffle=True, rank=rank, world_size=2):
            assert len(batch["__label__"].unique()) >= 8
            assert bytes(batch["x"][0].numpy()) == records[batch["__index__"][0]]["x"]
            rows += batch["__index__"].tolist()
    assert len(set(rows)) == len(rows) > 0.95 * len(train)
    assert sum(size for _, size in reads) < most * len(rows) * len(data) / count
    assert np.mean([size for suffix, size in reads if suffix == "src"]) > 200_000


@pytest.mark.slow
@pytest.mark.parametrize("level", [0, 1, 6, "flushed", "members"])
def test_inflating_can_begin_at_every_restart_point(level):
    rng = np.random.default_rng(0)
    words = [rng.bytes(size) for size in rng.integers(2, 30, 300)]
    plain = b"".join(words[at] + rng.bytes(at % 9) for at in rng.integers(300, size=150_000))
    pieces = [plain[at : at + 70_001] for at in range(0, len(plain), 70_001)]
    if level == "flushed":
        packer = zlib.compressobj(wbits=31)
        data = b"".join(packer.compress(one) + packer.flush(zlib.Z_SYNC_FLUSH) for one in pieces)
        data += packer.flush()
    else:
        data = (
            b"".join(map(gzip.compress, pieces))
            if level == "members"
            else gzip.compress(plain, level)
        )
    inflater = Inflater(io.BytesIO(data), "gzip", "f", finder := RestartFinder(len(data)))
    assert b"".join(iter(inflater.read, b"")) == plain
    head, windows = finder.parts()
    points = [mark for mark in np.frombuffer(head, MARK).tolist() if mark[2] != NO_WINDOW]
    assert len(points) > 2
    assert len(head + windows) < 0.03 * len(data)
    for unpacked, bit, at, size in points:
        window = zlib.decompress(windows[at : at + size]) if size else b""
        found, _ = resume(data[bit // 8 :], bit % 8, window, 60_000)
        assert found
        assert found == plain[unpacked:][: len(found)]


def test_records_may_span_gzip_members(tmp_path):
    data = tfrecord_bytes(numbered_records(50))
    pieces = [data[at : at + 77] for at in range(0, len(data), 77)]
    (tmp_path / "in").write_bytes(
        b"".join(gzip.compress(one) + gzip.compress(b"") for one in pieces)
    )
    ds = indexed(tmp_path / "in", tmp_path / "out")
    assert (
        [sample["x"][0] for sample in ds]
        == next(iter(Loader(ds, 50)))["x"][:, 0].tolist()
        == list(range(50))
    )


@pytest.fixture(scope="module")
def paged(tmp_path_factory):
    """Two folds of tiny samples, to which an append has added a feature."""
    folder = tmp_path_factory.mktemp("paged")
    records = [{"n": n, "name": f"s{n}", "x": np.arange(17 + n % 3) + n} for n in range(24_000)]
    convert(write_records(folder / "a", records[:20_000]), folder / "out", folds=2)
    convert(
        write_records(folder / "b", [one | {"new": 1.5} for one in records[20_000:]]),
        folder / "out",
        append=True,
    )
    return folder / "out"


def test_pages_give_what_whole_indexes_give(paged, reads, monkeypatch, either_code):
    def epochs():
        ds = Dataset(paged).select(np.arange(0, 24_000, 7))
        loader = Loader(ds, 128, shuffle="full")
        return [*loader, *loader, *islice(ds.webdataset(shuffle=True), 50)]

    with monkeypatch.context() as patch:
        patch.setattr("tarfold.shards.reading.indexes._INDEX_SHARE", 0)
        from_pages = epochs()
    assert {suffix for suffix, _ in reads} == {"tar", "pages"}
    assert all(int(one["x"][0, 0]) == int(one["name"][0][1:]) for one in from_pages[:20])
    assert_same(epochs(), from_pages)
    assert "parquet" in {suffix for suffix, _ in reads}


@pytest.mark.parametrize(("is_cached", "most"), [(False, 1.1), (True, 2.25)])
def test_one_of_many_ranks_reads_little_more_than_its_share(
    paged, reads, tmp_path, is_cached, most
):
    ds = Dataset(paged, cache=tmp_path if is_cached else None).select(range(20_000))
    loader = Loader(ds, 8, rank=3, world_size=8, shuffle=True, threads=0)
    loader.load_state_dict(loader.state_dict() | {"order": 1})
    delivered = 8 * len(list(loader)) * 2048
    assert sum(size for _, size in reads) < most * delivered


def test_damaged_pages_are_named(paged, tmp_path, capsys):
    shutil.copytree(paged / "index", tmp_path / "index")
    for name in ("manifest.json", "fold-00", "fold-01"):
        (tmp_path / name).symlink_to(paged / name)
    path = next(tmp_path.glob("index/*-000000.pages"))
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(DataError, match=f"{path.name} is damaged"):
        Dataset(tmp_path)[9999]
    assert main(["verify", str(tmp_path)]) == 1
    assert capsys.readouterr().out.count("is damaged") == 1
