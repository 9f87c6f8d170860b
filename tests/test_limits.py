"""Just past each limit of the manual, a program with 4 GB and a minute of CPU names that limit."""

import gzip
import os
import resource
import struct
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tarfold.convert.sources.tfrecord.framing import frame, masked_crc

from support import numbered_records, tar_bytes, tfrecord_bytes, under_quota, write_records

TARFOLD = Path(sys.executable).with_name("tarfold")
pytestmark = pytest.mark.slow


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def field(number, *parts):
    size, head = sum(map(len, parts)), bytearray([number << 3 | 2])
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return b"".join([head, bytes([size]), *parts])


def raw_feature(feature):
    return frame(field(1, field(1, field(1, b"x"), field(2, feature))))


def sparse(head, size):
    def write(path):
        path.write_bytes(head)
        os.truncate(path, size)

    return write


def huge_record():
    length = struct.pack("<Q", 2**30 + 1)
    return sparse(length + struct.pack("<I", masked_crc(length)), 2**30 + 17)


def huge_member():
    (info := tarfile.TarInfo("0.bin")).size = 2**30 + 1
    return sparse(info.tobuf(), 2**30 + 2048)


def huge_png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 17_000, 10_001, 8, 0, 0, 0, 0))
    return tfrecord_bytes([{"x": b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT") + chunk(b"IEND")}])


def snappy(lengths):
    records = tfrecord_bytes(numbered_records(9))
    block = pa.compress(records, "snappy", asbytes=True)
    return struct.pack(">II", len(records), len(block))[-4 * lengths :] + block


def one(**record):
    return lambda: tfrecord_bytes([record])


def wide_table():
    return ("id," + ",".join(map("c{}".format, range(20_000))) + "\n0" + ",1" * 20_000).encode()


CONVERT, TABLE = "convert in", "convert records --id n --table in"
CASES = {
    "a record": (huge_record, CONVERT, "limit of 1,073,741,824"),
    "a tar's sample": (huge_member, "reshard in", "limit of 1,073,741,824"),
    "values": (
        lambda: raw_feature(field(3, field(1, bytes(250_000_001)))),
        CONVERT,
        "limit of 250,000,000",
    ),
    "strings": (lambda: raw_feature(field(1, b"\n\0" * 5_000_001)), CONVERT, "limit of 5,000,000"),
    "features": (one(**{f"f{n}": 1 for n in range(20_001)}), CONVERT, "limit of 20,000"),
    "pixels": (huge_png, CONVERT, "limit of 170,000,000"),
    "an id": (one(x="a" * 4097), f"{CONVERT} --id x", "4,096 bytes"),
    "a group": (one(x="a" * 4097), f"{CONVERT} --group x", "4,096 bytes"),
    "labels": (one(x=np.arange(8193)), f"{CONVERT} --label x", "8,192"),
    "folds": (one(x=1), f"{CONVERT} --folds 1001", "from 1 to 1000"),
    "given folds": (one(x=1000), f"{CONVERT} --fold-from x", "from 0 to 999"),
    "expansion": (lambda: gzip.compress(frame(bytes(2**28 + 2**24))), CONVERT, "decompress"),
    "names": (one(x=1), "convert in{0..1000000}", "limit of 1,000,000"),
    "braces": (one(x=1), "convert " + "{a," * 2000 + "}" * 2000, "nested past the limit"),
    "a table's columns": (wide_table, TABLE, "limit of 20,000"),
    "a table's bytes": (
        lambda: gzip.compress(bytes(2**24)) * 64 + gzip.compress(b"x"),
        TABLE,
        "limit of 1,073,741,824",
    ),
    "a gzipped label": (
        lambda: tar_bytes([("0.cls.gz", gzip.compress(b"1" * 4_000_000))]),
        "reshard in --label cls.gz",
        "4,096",
    ),
    "TensorFlow's Snappy": (lambda: snappy(1), CONVERT, "compressed with Snappy"),
    "Hadoop's Snappy": (lambda: snappy(2), CONVERT, "compressed with Snappy"),
}


@pytest.mark.parametrize(("content", "command", "limit"), CASES.values(), ids=CASES)
def test_input_past_a_limit_is_refused_by_its_name(tmp_path, content, command, limit):
    write_records(tmp_path / "records", numbered_records(5))
    made = content()
    made(tmp_path / "in") if callable(made) else (tmp_path / "in").write_bytes(made)
    words = [TARFOLD, *command.split(), "-o", "out"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, preexec_fn=capped)
    (tmp_path / "in").unlink()
    assert done.returncode in (1, 2) and limit in done.stderr, done.stderr
    assert "Traceback" not in done.stderr and "damaged" not in done.stderr
    assert not (tmp_path / "out").exists()


def test_input_at_the_limits_converts(make):
    record = {"id": "a" * 4096, "y": np.arange(8192), "fold": 999}
    ds = make([record], id="id", label="y", fold_from="fold")
    assert (ds.num_folds, len(ds.classes), ds[0]["id"]) == (1000, 8192, record["id"])


@pytest.mark.parametrize("command", ["inspect", "folds", "verify", "--version"])
def test_a_full_disk_under_stdout_is_an_error(numbered, command):
    with open("/dev/full", "w") as full:
        done = subprocess.run([TARFOLD, command, numbered], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr.endswith(b"error: cannot write the output: No space left on device\n")


def test_a_full_dev_shm_is_explained(numbered):
    code = f"import tarfold.loader as t; t.Dataset({str(numbered)!r}).webdataset()"
    script = 'cat /dev/zero > /dev/shm/full; "$1" -c "$2"'
    done = under_quota({"/dev/shm": "8k"}, script, sys.executable, code)
    assert "StorageError: ds.webdataset() needs a few bytes of shared memory" in done.stderr


def test_a_tables_column_may_hold_over_2_gib_of_text(make):
    ds = make([{"id": f"{n}" * 4000} for n in range(2)], id="id", folds=1)
    column = ds.select(np.arange(540_000) % 2).table("id")["id"]
    assert column.nbytes > 2**31 and column[-1].as_py() == ds[1]["id"]
