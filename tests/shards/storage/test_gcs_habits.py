"""What Google's documents say of GCS, and what proxies do, loses no data and is explained."""

import gzip
import re

import pytest

from tarfold.beam_jobs import convert
from tarfold.cli.main import main
from tarfold.loader import Dataset, Loader
from tarfold.shards import StorageError

from support import convert_quietly, numbered_records, tfrecord_bytes, tree, write_records
from support.cloud import Refusal


@pytest.fixture
def sources(tmp_path):
    return [write_records(tmp_path / f"{n}", numbered_records(20, 20 * n)) for n in range(3)]


def numbers(url):
    return sorted(n for batch in Loader(Dataset(url), 20) for n in batch["n"].tolist())


@pytest.mark.parametrize(("option", "first"), [("overwrite", 40), ("append", 0)])
def test_a_public_buckets_cache_never_has_a_manifest(cloud, sources, option, first):
    cloud.cache, out = {}, f"{cloud.url}/out"
    convert(sources[0], out)
    for source in sources[1:]:
        numbers(out)
        convert(source, out, **{option: True})
    assert numbers(out) == list(range(first, 60))
    assert sum(name.endswith(".tar") for name in cloud.tree("out")) == (60 - first) // 4


@pytest.fixture
def cached(cloud, sources, tmp_path):
    """A dataset that another tool has uploaded, and whose manifest is in the cache."""
    convert(sources[0], tmp_path / "old")
    cloud.cache = {}
    numbers(url := cloud.upload("out", tree(tmp_path / "old")))
    return url


@pytest.mark.parametrize(("option", "first"), [("overwrite", 20), ("append", 0)])
def test_a_stale_manifest_deletes_no_new_shard(cloud, cached, sources, option, first):
    said = convert_quietly(sources[1], cached, **{option: True})
    assert "may give readers the old manifest" in said
    cloud.cache = None
    assert numbers(cached) == list(range(first, 40))
    assert main(["verify", cached]) == 0


def test_a_stale_manifest_is_never_appended_to(cloud, cached, sources):
    convert_quietly(sources[1], cached, append=True)
    with pytest.raises(StorageError, match="still serves an older copy"):
        convert(sources[2], cached, append=True)
    cloud.cache.clear()
    convert(sources[2], cached, append=True)
    assert numbers(cached) == list(range(60))


def test_a_stale_manifest_can_be_overwritten(cloud, cached, sources):
    for source in sources[1:]:
        convert_quietly(source, cached, overwrite=True)
    cloud.cache = None
    assert numbers(cached) == list(range(40, 60))


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_odd_objects_beside_the_sources_do_no_harm(cloud, tmp_path, scheme):
    files = {f"{n}.tfrec": tfrecord_bytes(numbered_records(4, 4 * n)) for n in range(5)}
    url = cloud.upload("in", {**files, "2//notes.txt": b"hello"}).replace("gs", scheme, 1)
    cloud.upload("in", {"info.json": gzip.compress(b"{}")}, {"Content-Encoding": "gzip"})
    said = convert_quietly(url, tmp_path / "out")
    assert numbers(tmp_path / "out") == list(range(20))
    assert "notes.txt" in said and "info.json" in said


@pytest.mark.parametrize(
    ("name", "headers", "cause"),
    [("a//0.tfrec", {}, "rename"), ("0.tfrec", {"Content-Encoding": "gzip"}, "Content-Encoding")],
)
def test_an_odd_object_that_is_needed_fails_by_name(cloud, tmp_path, name, headers, cause):
    url = cloud.upload("in", {name: tfrecord_bytes(numbered_records(4), "gzip")}, headers)
    with pytest.raises(StorageError, match=rf"(?s)in/{name}.*{cause}"):
        convert(url, tmp_path / "out")


@pytest.mark.parametrize(
    "refusal",
    [
        Refusal(400, "UserProjectMissing", "Bucket is a requester pays bucket."),
        Refusal(403, "AccountProblem", "The billing account for the owning project is disabled."),
    ],
)
def test_a_refusal_over_billing_gives_the_servers_reason(cloud, tmp_path, refusal):
    cloud.fault = lambda request: refusal
    for call in (Dataset, lambda url: convert(f"{url}/0.tfrec", tmp_path / "out")):
        with pytest.raises(StorageError, match=re.escape(refusal.message)) as caught:
            call(f"{cloud.url}/data")
        assert "billing" in str(caught.value) and "login" not in str(caught.value)


def shifted(headers, body):
    start, stop, size = map(int, re.findall(r"\d+", headers["content-range"]))
    return headers | {"content-range": f"bytes {start + 1}-{stop + 1}/{size}"}, body


def halved(headers, body):
    return headers | {"content-length": len(body) // 2}, body[: len(body) // 2]


def halved_openly(headers, body):
    start, _, size = map(int, re.findall(r"\d+", headers["content-range"]))
    span = f"bytes {start}-{start + len(body) // 2 - 1}/{size}"
    return halved(headers | {"content-range": span}, body)


def unsaid(headers, body):
    return {name: value for name, value in headers.items() if name != "content-range"}, body


@pytest.mark.parametrize("fault", [shifted, halved, halved_openly, unsaid])
def test_a_wrong_range_is_not_retried_and_says_what_the_server_did(cloud, numbered, fault):
    ds = Dataset(cloud.upload("data", tree(numbered)))
    cloud.fault = lambda request: fault if request.path.endswith(".tar") else None
    with pytest.raises(StorageError, match=r"\.tar: the server sent the wrong range"):
        ds[5]
    assert sum(request.fault is fault for request in cloud.log) <= 2
