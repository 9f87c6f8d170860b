import json
import shutil

import pytest

from tarfold.cli.main import main

from support import tree


def test_a_whole_dataset_passes_on_disk_and_in_a_bucket(numbered, cloud, make, capsys):
    others = [
        make([{"y": n / 7, "tags": [n % 2, 2]} for n in range(50)] + [{"z": 1}], **options)
        for options in ({"label": "y"}, {"label": "tags"}, {})
    ]
    places = [
        numbered,
        cloud.upload("data", tree(numbered)),
        *(ds._selection.reader.store.url("") for ds in others),
    ]
    assert [main(["verify", str(place)]) for place in places] == [0] * 5
    assert capsys.readouterr().out.count("is whole: 1,000 samples in 15 shards") == 2


def test_every_damaged_file_is_named_in_one_run(numbered, tmp_path, capsys):
    out = shutil.copytree(numbered, tmp_path / "out")
    manifest = json.loads((out / "manifest.json").read_text())
    shards = manifest["shards"]
    tars = [out / shard["tar"]["path"] for shard in shards]

    def flip(path, at):
        data = bytearray(path.read_bytes())
        data[at] ^= 1
        path.write_bytes(data)

    flip(tars[0], 3 * 2048 + 600)
    flip(tars[1], -1)
    tars[2].write_bytes(tars[2].read_bytes()[:4096])
    tars[3].unlink()
    flip(out / shards[4]["index"]["path"], 100)
    shards[5]["class_counts"][0][1] += 1
    shards[7]["samples"] += 1
    shards[8]["samples"] -= 1
    shards[9]["index"]["xxh128"] = "0" * 32
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert main(["verify", str(out)]) == 1
    said, error = capsys.readouterr()
    wanted = [
        f"{tars[0]} is damaged: its sample 3, at byte 6,144",
        f"{tars[1]} is damaged: bytes",
        f"{tars[2]} is damaged: it has 4,096 bytes",
        f"{tars[3]} does not exist",
        "000004.parquet is damaged",
        "000005.tar: it counts",
        "000007.parquet is damaged: it has",
        "000008.parquet is damaged: it has",
        "000009.parquet is damaged: its hash",
    ]
    for line, part in zip(said.splitlines(), wanted, strict=True):
        assert part in line
    assert "9 problems in its 15 shards" in error


@pytest.mark.parametrize("place", ["absent", "."])
def test_no_dataset_is_an_error(tmp_path, capsys, place):
    assert main(["verify", str(tmp_path / place)]) == 1
    assert "no dataset here" in capsys.readouterr().err
