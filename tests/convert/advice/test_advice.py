"""`inspect` pastes what an expert would type, and nothing that it cannot support."""

import struct

import numpy as np
import pytest

from tarfold.beam_jobs import convert
from tarfold.cli.main import main
from tarfold.loader import Dataset

from support import (
    encode,
    inspected,
    numbered_records,
    pasted,
    pixels,
    tar_bytes,
    tfrecord_bytes,
    write_records,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def flags_for(tmp_path, records):
    found = inspected(write_records(tmp_path / "in.tfrec", records))
    return found["command"].partition("-shards")[2].strip(), "\n".join(
        found["suggested"]["remarks"]
    )


def test_given_splits_are_held_out_by_folder_glob_or_name(tmp_path, monkeypatch):
    names = [
        "a-train-0",
        "a-train-1",
        "a-val-0",
        "a-val-1",
        "test/0",
        "test/1",
        "latest",
        "dev.tfrec",
    ]
    for at, name in enumerate(names):
        label = [{"y": -1 if "test/" in name else n % 2} for n in range(6)]
        write_records(tmp_path / "in" / name, [one | {"file": at} for one in label])
    monkeypatch.chdir(tmp_path)
    ds, flags = pasted("in", tmp_path / "out")
    assert flags == (
        "--label y --holdout val=in/a-val* --holdout dev=in/dev.tfrec "
        "--holdout test=in/test --unlabelled=-1"
    )
    assert {sample["file"] for view in ds.split(0) for sample in view} == {0, 1, 6}


@pytest.mark.parametrize(
    ("record", "flags", "remark"),
    [
        (
            lambda n: {"width": 400 + n % 2, "num_objects": n % 2, "kind": n % 2},
            "",
            "could be 'kind' (2 classes).",
        ),
        (lambda n: {"one_hot_class": np.eye(5)[n % 5]}, "--label one_hot_class", ""),
        (lambda n: {"label": n % 3 - 1}, "--label label", "If the label -1 means none"),
        (lambda n: {"patient_id": n // 2, "patient_age": n // 2}, "--group patient_id", ""),
        (lambda n: {"video": f"v{n // 2}"}, "", "add --group video"),
        (
            lambda n: {
                "image/object/class/label": [1 + n % 3, 2][: 1 + n % 2],
                "image/width": n % 2,
            },
            "--label image/object/class/label --label-kind multi",
            "",
        ),
        (lambda n: {"step": struct.pack("<i", n % 3)}, "", "perhaps int32[1]"),
        (lambda n: {"x": np.random.default_rng(n).bytes(500)}, "", "If so, say it with --feature"),
        (
            lambda n: {"x": np.random.default_rng(n).random(50).tobytes()},
            "--feature x=float64[50]",
            "Check",
        ),
        (
            lambda n: {"x": bytes([200, n, 3] * 6), "height": 2, "width": 3},
            "--feature x=uint8[2,3,3]",
            "Check",
        ),
    ],
)
def test_only_what_is_evident_is_pasted(tmp_path, record, flags, remark):
    found, remarks = flags_for(tmp_path, list(map(record, range(20))))
    assert (found.replace("'", ""), remark in remarks) == (flags, True), remarks


def test_a_protobuf_is_no_array_and_repeated_doubles_are_no_event(tmp_path, capsys):
    records = [{"x": b"\x32" + bytes([n]) + b"A" * n + b"\x80\x01\xff\x7f"} for n in range(1, 9)]
    assert flags_for(tmp_path, records) == ("", "")
    body = b"".join(b"\x09" + struct.pack("<d", n / 10) for n in range(91)) + b"\x2a\x02ab"
    assert main(["inspect", str(write_records(tmp_path / "other", [body]))]) == 1
    assert "another protobuf message" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("suffix", "flags"), [("cls", "--label cls"), ("json", "--label json.label")]
)
def test_tars_get_a_reshard(tmp_path, suffix, flags):
    form = {"cls": b"%d", "json": b'{"label": %d, "url": "x"}'}[suffix]
    members = [
        (f"{n}.{end}", data)
        for n in range(8)
        for end, data in (("png", encode(pixels(4, 4, seed=n))), (suffix, form % (n % 2)))
    ]
    (tmp_path / "a.tar").write_bytes(tar_bytes(members))
    ds, found = pasted(tmp_path / "a.tar", tmp_path / "out")
    assert (found, ds.classes) == (flags, [0, 1])


def test_a_table_of_other_records_is_not_pasted(tmp_path):
    records = [{"image_id": f"a{n}"} for n in range(8)]
    (tmp_path / "train.csv").write_text(
        "image_id,breed\n" + "".join(f"b{n},{n % 2}\n" for n in range(8))
    )
    assert flags_for(tmp_path, records)[0] == "--id image_id"
    (tmp_path / "train.csv").write_text(
        "image_id,breed\n" + "".join(f"a{n},{n % 2}\n" for n in range(8))
    )
    assert (
        flags_for(tmp_path, records)[0]
        == f"--label breed --id image_id --table {tmp_path}/train.csv"
    )


@pytest.mark.parametrize("runner", [None, "FnApiRunner"])
def test_storage_options_reach_every_store_and_no_file(cloud, tmp_path, monkeypatch, runner):
    url = cloud.upload("in", {"a": tfrecord_bytes(numbered_records(9))}).replace("gs:", "s3:")
    monkeypatch.setenv("AWS_ENDPOINT", "http://127.0.0.1:1")
    options = {"endpoint": cloud.endpoint, "skip_signature": "true"}
    convert(url, f"{url}-out", storage_options=options, runner=runner)
    flags = [f"--storage-option={key}={value}" for key, value in options.items()]
    assert main(["verify", f"{url}-out", *flags]) == main(["inspect", url, *flags]) == 0
    assert len(Dataset(f"{url}-out", storage_options=options)) == 9
    assert cloud.host.encode() not in b"".join(cloud.tree("in-out").values())


def test_a_table_that_would_replace_a_feature_is_said_to(tmp_path, capsys):
    write_records(tmp_path / "in/a.tfrec", [{"id": f"r{n}", "label": n % 2} for n in range(20)])
    (tmp_path / "train.csv").write_text("id,label\n" + "".join(f"r{n},1\n" for n in range(20)))
    assert main(["inspect", str(tmp_path / "in")]) == 0
    assert "It replaces the records' own 'label'" in capsys.readouterr().out
