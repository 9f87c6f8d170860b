"""Converting from and to buckets, and on several cores."""

import itertools
import random

import numpy as np
import pytest

from tarfold.beam_jobs import convert, reshard
from tarfold.cli.main import main
from tarfold.convert import read_tfrecords
from tarfold.convert.sources.discover import find_sources
from tarfold.convert.sources.ledger import Ledger
from tarfold.loader import Dataset
from tarfold.shards import DataError, StorageError, UsageError
from tarfold.shards.workers import Workers

from support import (
    convert_quietly,
    encode,
    numbered_records,
    pixels,
    tfrecord_bytes,
    tree,
    write_records,
)
from support.cloud import TRANSIENT

pytestmark = [pytest.mark.slow, pytest.mark.beam]


@pytest.fixture
def source(tmp_path):
    for part, compression in enumerate(["none", "gzip", "zlib"] * 2):
        write_records(
            tmp_path / f"in/{part % 2}/p{part}.tfrec", numbered_records(30, 30 * part), compression
        )
    (tmp_path / "in/train.csv").write_text(
        "n,age\n" + "".join(f"{n},{n % 7}\n" for n in range(180))
    )
    return tmp_path / "in"


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_bucket_to_bucket_through_faults_gives_the_local_bytes(
    cloud, source, tmp_path, monkeypatch, scheme
):
    monkeypatch.setattr("tarfold.shards.storage.remote.session.STALL", 0.5)
    url = cloud.upload("in", tree(source)).replace("gs:", f"{scheme}:")
    rng, kinds = random.Random(0), itertools.cycle(TRANSIENT)
    cloud.fault = lambda request: next(kinds) if rng.random() < 0.25 else None
    for root, src in ((tmp_path, source), (url.removesuffix("/in"), url)):
        options = {"label": "label", "id": "n", "table": f"{src}/train.csv", "folds": 2}
        convert_quietly(f"{src}/0", f"{root}/out", **options)
        convert_quietly(f"{src}/1", f"{root}/out", append=True, table=f"{src}/train.csv")
        reshard(f"{root}/out", f"{root}/again", folds=3, classes_from=f"{root}/out")
    assert cloud.tree("out") == tree(tmp_path / "out")
    assert cloud.tree("again") == tree(tmp_path / "again")
    assert {request.fault for request in cloud.log} == {None, *TRANSIENT}


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        "/",
        "/0",
        "/0/p0.tfrec",
        "/*",
        "/*/p[0-2].tfrec",
        "/**/*.tfrec",
        "/?/p{1,3}.tfrec",
        "/odd[1]",
    ],
)
def test_a_pattern_finds_the_same_in_a_bucket_as_on_disk(cloud, source, pattern):
    write_records(source / "odd[1]/x", numbered_records(3))
    write_records(source / "0/beam-temp-1/x", numbered_records(3))
    (source / "0/_SUCCESS").touch()
    convert(source / "1", source / "1/converted")
    url = cloud.upload("in", tree(source) | {"0/": b""})
    here = find_sources(f"{source}{pattern}", "convert", ours := Ledger())
    there = find_sources(f"{url}{pattern}", "convert", theirs := Ledger())
    assert [(f.name, f.size, f.compression) for f in there.files] == [
        (f.name, f.size, f.compression) for f in here.files
    ]
    if "**" not in pattern:
        said = (warning.replace(str(source), url) for warning in ours.warnings())
        assert sorted(theirs.warnings()) == sorted(said)


def test_sources_on_a_web_server_and_tars_in_a_bucket(cloud, source, tmp_path, capsys):
    url = cloud.upload("in", tree(source))
    web = f"{cloud.endpoint}/{cloud.bucket}/in/0/p{{0,2,4}}.tfrec?signature=secret"
    convert(web, tmp_path / "web"), convert(source / "0", tmp_path / "out")
    assert tree(tmp_path / "web") == tree(tmp_path / "out")
    assert len(list(read_tfrecords(web))) == 90
    assert main(["inspect", f"{url}/1"]) == 0
    assert f"tarfold convert {url}/1 -o 1-shards" in capsys.readouterr().out
    reshard(cloud.upload("tars", tree(tmp_path / "out")) + "/fold-*/*.tar", tmp_path / "tars")
    assert len(Dataset(tmp_path / "tars")) == 90


def test_a_large_object_is_read_in_growing_pieces(cloud):
    rng = np.random.default_rng(0)
    records = [{"x": rng.bytes(100_000)} for _ in range(60)]
    url = cloud.upload("in", {"big": tfrecord_bytes(records)})
    assert list(read_tfrecords(url)) == records
    assert len(cloud.log) < 20


def test_places_that_cannot_work_are_explained(cloud, source, tmp_path):
    with pytest.raises(StorageError, match=f"no file or folder matches {cloud.url}/nope"):
        convert(f"{cloud.url}/nope", tmp_path / "out")
    with pytest.raises(StorageError, match="Kaggle's expire"):
        convert("gs://kds-00ff/train/*.tfrec", tmp_path / "out")
    with pytest.raises(UsageError, match="cannot write to 'https"):
        convert(source, "https://example.com/out")
    with pytest.raises(UsageError, match="cannot use ftp://"):
        convert("ftp://example.com/in", tmp_path / "out")
    cloud.fault = lambda request: 403 if request.method == "PUT" else None
    with pytest.raises(StorageError, match=f"cannot write {cloud.url}/out/.*access denied"):
        convert(source / "0", f"{cloud.url}/out")


def varied(count):
    """Features that come late, change shape, and look like masks only at first."""
    mask = lambda n: pixels(8, 8, 1, n) // (128 if n < 4 else 1)  # noqa: E731
    return [
        {"n": n, "label": n % 3, "photo": encode(pixels(8, 8 + n // 50)), "other": encode(mask(n))}
        | ({"late": np.arange(n)} if n > 70 else {})
        for n in range(count)
    ]


@pytest.mark.parametrize("damage", ["none", "a record", "a stray"])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_one_file_scanned_by_several_processes_gives_the_same_bytes(
    tmp_path, request, compression, damage
):
    import gzip

    records = varied(100)
    data = bytearray(
        tfrecord_bytes(records[:50] + [b"\xff"] * (damage == "a stray") + records[50:])
    )
    data[len(data) // 3] ^= damage == "a record"
    (tmp_path / "in").write_bytes(gzip.compress(data) if compression == "gzip" else data)
    options = {"label": "label", "id": "n", "skip_corrupt": True}
    said = convert_quietly(tmp_path / "in", tmp_path / "one", **options)
    request.getfixturevalue("processes")
    pieces, call = [], Workers.call
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workers, "call", lambda *a, **k: pieces.append(a[1]) or call(*a, **k))
        assert convert_quietly(tmp_path / "in", tmp_path / "two", **options) == said
    assert tree(tmp_path / "one") == tree(tmp_path / "two")
    assert sum(one.func.__name__ == "_scan" for one in pieces) >= 4


def test_the_first_error_of_a_split_file_is_the_one_told(tmp_path, processes):
    records = numbered_records(100)
    records[40]["n"] = "forty"
    (tmp_path / "in").write_bytes(tfrecord_bytes(records)[:-5])
    with pytest.raises(DataError, match=r"'n' is int64 in record \d+ .* but bytes in record 40"):
        convert(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_no_message_has_a_urls_signature(cloud, tmp_path):
    cloud.upload("in", {"t.csv": b"n,y\n0,1\n"})
    web = f"{cloud.endpoint}/{cloud.bucket}/in/t.csv?signature=secret"
    source = write_records(tmp_path / "in", [{"n": 0}, {"n": 1}])
    said = convert_quietly(source, tmp_path / "out", id="n", table=web, folds=1)
    with pytest.raises(UsageError, match="cannot make a client") as error:
        Dataset(web, storage_options={"regoin": "x"})
    assert "t.csv" in said and "secret" not in said + str(error.value)
