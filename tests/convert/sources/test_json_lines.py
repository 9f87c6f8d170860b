"""Each line of a JSON Lines file is a sample, however the file was saved."""

import bz2
import gzip
import json
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tarfold.beam_jobs import convert, index
from tarfold.convert.sources import json_lines
from tarfold.convert.sources.discover import find_sources
from tarfold.convert.sources.ledger import Ledger
from tarfold.loader import Dataset
from tarfold.shards import DataError
from tarfold.shards.format.manifest import read_manifest
from tarfold.shards.storage.places import open_store

from support import (
    by_feature,
    convert_quietly,
    encode,
    inspected,
    pasted,
    pixels,
    tar_bytes,
    tfrecord_bytes,
    tree,
    write_files,
)

ROWS = [{"id": n, "text": f"caf\xe9\u2028{n}", "label": n % 2} for n in range(12)]
TEXT = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
DATA = TEXT.encode()
PHOTO = encode(pixels(8, 8), "JPEG")
SAVED = {
    "a.jsonl": DATA,
    "a.NDJSON": DATA,
    "c4-train.00000-of-00001.json.gz": gzip.compress(DATA[:99]) + gzip.compress(DATA[99:]),
    "a.jsonl.zst": pa.compress(DATA, "zstd", asbytes=True),
    "a.json.bz2": bz2.compress(DATA),
    "a.jsonl.xz": lzma.compress(DATA),
    "windows.json": TEXT.replace("\n", "\r\n\r\n").strip().encode("utf-8-sig"),
    "powershell.jsonl": TEXT.encode("utf-16"),
}


def rows_of(folder):
    return Dataset(folder).table(list(ROWS[0])).sort_by("id").to_pylist()


def losses(folder):
    return read_manifest(open_store(str(folder))).lost


@pytest.mark.parametrize("name", SAVED)
def test_every_form_gives_the_same_samples(tmp_path, name):
    write_files(tmp_path / "in", {name: SAVED[name], "stats.json": '{\n "lines": 12\n}'})
    convert_quietly(tmp_path / "in", tmp_path / "out", folds=1)
    assert rows_of(tmp_path / "out") == ROWS


def test_chats_and_numbers_load_as_dicts_do(tmp_path):
    chat = [{"role": "user", "content": "hi"}, {"role": "tool", "content": None, "name": "f"}]
    rows = [
        {"id": 0, "x": 1, "big": 2**63 - 1, "messages": chat, "meta": {"a": {"b": "c"}}},
        {"id": 1, "x": 0.1, "big": -1, "messages": chat[:1], "meta": None},
        {"id": 2, "x": float("nan")},
    ]
    write_files(tmp_path, {"a.jsonl": "\n".join(map(json.dumps, rows))})
    convert_quietly(tmp_path / "a.jsonl", tmp_path / "lines", folds=1)
    convert_quietly(rows, tmp_path / "dicts", folds=1)
    found, expected = (by_feature(Dataset(tmp_path / name)) for name in ("lines", "dicts"))
    for n in range(3):
        names = [name for name in expected[n] if not name.startswith("__")]
        assert repr([found[n][name] for name in names]) == repr(
            [expected[n][name] for name in names]
        )
    assert found[0]["messages/content"] == ["hi", None]
    assert found[0]["messages/name"] == [None, "f"]
    assert (found[0]["big"], found[0]["meta/a/b"]) == (2**63 - 1, "c")
    assert [found[n].get("x") for n in range(3)] == [1.0, 0.1, None]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (b'{"id": 99, "text": "cut', "is no JSON: Unterminated string"),
        (b"[1, 2]", "is no JSON object"),
        (b'{"text": "caf\xe9"}', "is not UTF-8 at character 14"),
        (b'{"text": "\\ud83d"}', "has .* half of a character"),
        (b'{"a":' * 1500, "is nested too deeply"),
        (b'{"text": "' + b"x" * 30_000 + b'"}', "is past the limit of 10,000 characters"),
    ],
    ids=range(6),
)
def test_a_bad_line_is_named_or_listed(tmp_path, monkeypatch, line, said):
    monkeypatch.setattr(json_lines, "MAX_LINE", 10_000)
    first, rest = DATA.split(b"\n", 1)
    write_files(tmp_path, {"a.jsonl": b"\n".join([first, b"", line, rest])})
    with pytest.raises(DataError, match=f"line 3 of .*a.jsonl {said}"):
        convert(tmp_path / "a.jsonl", tmp_path / "no")
    convert_quietly(tmp_path / "a.jsonl", tmp_path / "out", folds=1, skip_corrupt=True)
    assert rows_of(tmp_path / "out") == ROWS
    (loss,) = losses(tmp_path / "out")
    assert (loss.offset, loss.size, loss.reason[:7]) == (len(first) + 2, len(line) + 1, "line 3 ")


@pytest.mark.parametrize("value", [2**63, 10**30, [-1, 2**63]])
def test_a_number_past_int64_is_never_rounded(tmp_path, value):
    write_files(tmp_path, {"a.jsonl": json.dumps({"id": 0, "hash": value})})
    with pytest.raises(DataError, match=r"line 1 of .*'hash' has a number that int64 cannot"):
        convert(tmp_path / "a.jsonl", tmp_path / "no", skip_corrupt=True)
    convert_quietly(tmp_path / "a.jsonl", tmp_path / "out", folds=1, features={"hash": "skip"})


@pytest.mark.parametrize("name", [name for name in SAVED if name.endswith(("gz", "zst", "xz"))])
def test_a_cut_stream_is_damage(tmp_path, name):
    path = tmp_path / name.replace(".json.", ".jsonl.")
    path.write_bytes(SAVED[name][:-6])
    with pytest.raises(DataError, match=f"{path.name} is damaged in or after line"):
        convert(path, tmp_path / "no")


@pytest.mark.parametrize(
    "files",
    [
        {"a.jpg": PHOTO},
        {"a.tfrec": tfrecord_bytes([{"n": 1}])},
        {".data/a.tfrec": tfrecord_bytes([{"n": 1}])},
    ],
)
def test_a_large_log_beside_other_data_is_left_out(tmp_path, files):
    write_files(tmp_path, {**files, "log.jsonl": DATA * 99})
    found = find_sources(tmp_path, "convert", ledger := Ledger())
    assert found.files[0].paths == [str(tmp_path / min(files))]
    assert "skipped 1 (JSON Lines; " in "".join(ledger.warnings())


@pytest.mark.parametrize(
    "files", [{"a.tar": tar_bytes([("a.jpg", PHOTO)])}, {"a.mp4": b"\0\0\0\x20ftyp" * 999}]
)
def test_lines_are_no_substitute_for_data_that_convert_does_not_take(tmp_path, files):
    write_files(tmp_path, {**files, "cuts.jsonl": DATA})
    with pytest.raises(DataError, match="no records"):
        find_sources(tmp_path, "convert", Ledger())


def test_inspect_finds_the_splits_and_asks_about_a_note(tmp_path):
    source = write_files(tmp_path / "in", {"train.jsonl": DATA, "test.jsonl": DATA})
    ds, flags = pasted(source, tmp_path / "out")
    assert len(ds) == 24 and "--label label" in flags and "--holdout test=" in flags
    write_files(source, {"notes.txt": "words"})
    assert "the lines are the samples" in inspected(source)["choices"]


def test_index_says_what_takes_them(tmp_path):
    write_files(tmp_path / "in", {"a.json": DATA})
    with pytest.raises(DataError, match="JSON Lines; only `tarfold convert` takes that"):
        index(tmp_path / "in", tmp_path / "out")


@pytest.mark.slow
@pytest.mark.beam
def test_a_map_gives_the_same_on_a_distributed_runner_and_from_a_bucket(tmp_path, cloud):
    def tokenise(row):
        return {"id": row["id"], "tokens": list(row["text"].encode())}

    source = write_files(tmp_path / "in", {"a.jsonl.zst": SAVED["a.jsonl.zst"]})
    convert_quietly(source, tmp_path / "here", map=tokenise, folds=2)
    url = cloud.upload("in", tree(source))
    convert_quietly(url, tmp_path / "there", map=tokenise, folds=2, runner="FnApiRunner")
    for name in ("here", "there"):
        found = {n: list(one["tokens"]) for n, one in by_feature(Dataset(tmp_path / name)).items()}
        assert found == {row["id"]: list(row["text"].encode()) for row in ROWS}


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst", "a.parquet"])
def test_a_sample_estimates_the_count_however_the_rows_are_packed(tmp_path, name):
    rows = [{"tokens": list(range(n, n + 50)), "text": "again " * 20} for n in range(1000, 3000)]
    data = "".join(json.dumps(row) + "\n" for row in rows).encode()
    if codec := {"gz": "gzip", "zst": "zstd"}.get(name.rpartition(".")[2]):
        data = pa.compress(data, codec, asbytes=True)
    write_files(tmp_path, {name: data})
    if name == "a.parquet":
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / name)
    found = inspected(tmp_path / name, "--sample", 64)
    assert (found["records"], found["estimated_records"]) == (64, pytest.approx(2000, rel=0.05))
