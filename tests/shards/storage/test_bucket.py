"""Reading datasets from buckets and web servers, through faults."""

import itertools
import json
import pickle
import random
import subprocess
import threading

import pytest

from tarfold.loader import Dataset, Loader
from tarfold.shards import DataError, StorageError, UsageError
from tarfold.shards.storage.places import open_file, open_store
from tarfold.shards.storage.remote import faults, session

from support import assert_same, make_dataset, numbered_records, run_python, tree
from support.cloud import TRANSIENT


@pytest.fixture
def url(cloud, numbered):
    return cloud.upload("data", tree(numbered))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(session, "STALL", 0.6)


@pytest.mark.parametrize("scheme", ["gs://", "s3://", "web"])
def test_every_scheme_gives_the_same_as_the_local_folder(cloud, numbered, scheme):
    cloud.upload("some data #1/v%20é", tree(numbered))
    url = f"{scheme}{cloud.bucket}/some data #1/v%20é/"
    if scheme == "web":
        url = f"{cloud.endpoint}/{cloud.bucket}/some%20data%20%231/v%2520é?signature=secret"
    local, remote = Dataset(numbered), Dataset(url)
    for settings in ({}, {"shuffle": True, "rank": 1, "world_size": 3}):
        assert_same(list(Loader(remote, 32, **settings)), list(Loader(local, 32, **settings)))
    assert_same(pickle.loads(pickle.dumps(remote))[777], local[777])
    assert remote.table() == local.table()
    assert [s["x.npy"] for s in remote.webdataset()] == [s["x.npy"] for s in local.webdataset()]
    assert "secret" not in repr(remote)
    assert {request.query for request in cloud.log} == {"signature=secret" * (scheme == "web")}


def test_with_one_request_in_four_failing_an_epoch_is_the_local_one(cloud, heavy, impatient):
    url, rng, kinds = (
        cloud.upload("data", tree(heavy)),
        random.Random(0),
        itertools.cycle(TRANSIENT),
    )
    cloud.fault = lambda request: next(kinds) if rng.random() < 0.25 else None
    local, remote = (Loader(Dataset(place), 10, shuffle=True) for place in (heavy, url))
    for _ in range(3):
        assert_same(list(remote), list(local))
    assert {request.fault for request in cloud.log} == {None, *TRANSIENT}


@pytest.mark.parametrize("drops", [1, 5])
def test_a_dropped_download_goes_on_from_the_byte_reached(cloud, tmp_path, monkeypatch, drops):
    make_dataset(tmp_path, numbered_records(200), folds=1)
    ds = Dataset(cloud.upload("data", tree(tmp_path / "out")))
    plan = iter(["short"] * drops)
    cloud.fault = lambda request: next(plan, None) if request.path.endswith(".tar") else None
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(subprocess, "Popen", None)
    [batch] = Loader(ds, 200)
    assert sorted(batch["n"].tolist()) == list(range(200))
    reads = [request for request in cloud.log if request.path.endswith(".tar")]
    assert len(reads) == drops + 1
    assert reads[-1].start == reads[-2].start + reads[-2].sent > 0


def test_a_slow_download_that_moves_is_not_timed_out(cloud, impatient):
    store = open_store(cloud.upload("data", {"file": bytes(range(256)) * 100}))
    cloud.fault = lambda request: "slow"
    assert store.read("file") == bytes(range(256)) * 100
    assert len(cloud.log) == 1


def test_a_listing_survives_faults_between_and_inside_its_pages(cloud, impatient):
    files = {f"{folder}/{n:02d}": b"x" * n for folder in "ab" for n in range(1, 31)}
    store = open_store(cloud.upload("data", files | {"a/": b""}))
    cloud.upload("data2", {"other": b"x"})
    plan = itertools.chain.from_iterable((None, kind, kind) for kind in TRANSIENT)
    cloud.fault = lambda request: next(plan, None)
    assert [entry[:2] for entry in store.list("")] == [(name, len(files[name])) for name in files]
    assert {request.fault for request in cloud.log} == {None, *TRANSIENT}


def test_retries_back_off_with_jitter_and_end(cloud, url, monkeypatch):
    waits, clock = [], [0.0]

    def pause(seconds):
        waits.append(seconds)
        clock[0] += seconds
        return True

    monkeypatch.setattr(faults, "FIRST_WAIT", 1.0)
    monkeypatch.setattr(faults, "monotonic", lambda: clock[0])
    monkeypatch.setattr(faults, "pause", pause)
    cloud.fault = lambda request: 503
    with pytest.raises(
        StorageError, match=rf"cannot read {url}/manifest.json: HTTP 503, in \d+ tries"
    ):
        Dataset(url)
    assert 140 < sum(waits) <= 180
    assert all(
        limit / 10 <= wait <= limit
        for wait, limit in zip(waits, [1, 2, 4, 8, 16, 32], strict=False)
    )
    assert len(set(waits)) == len(waits)
    assert max(waits) <= 32


def test_leaving_the_loop_ends_the_retries(cloud, heavy, monkeypatch):
    ds = Dataset(cloud.upload("data", tree(heavy)))
    failing = threading.Event()
    cloud.fault = lambda request: (failing.set() or 503) if "fold-01" in request.path else None
    monkeypatch.setattr(faults, "FIRST_WAIT", 1000.0)
    monkeypatch.setattr(faults, "LONGEST_WAIT", 1000.0)
    monkeypatch.setattr(faults, "DEADLINE", 10_000.0)
    for _ in Loader(ds, 2):
        assert failing.wait(30)
        break
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("tarfold")]


def test_a_host_that_never_answers_fails_soon(monkeypatch):
    monkeypatch.setattr(faults, "FIRST_WAIT", 0.005)
    with pytest.raises(StorageError, match=r"no connection to the server, in 3 tries\n.*Internet"):
        Dataset("gs://bucket/data")


@pytest.mark.parametrize(
    ("bucket", "status", "message"),
    [
        ("mine", 403, r"access denied\n  found: no credentials\n.*gcloud auth"),
        ("mine", 404, r"does not exist\n.*tarfold convert"),
        ("kds-0123abcd", 403, r"access denied\n.*\n.*Kaggle's expire"),
        ("kds-0123abcd", 404, r"does not exist\n.*Kaggle's expire"),
    ],
)
def test_a_lasting_refusal_is_not_retried_and_names_the_url_and_cause(
    cloud, bucket, status, message
):
    cloud.fault = lambda request: status
    with pytest.raises(StorageError, match=f"gs://{bucket}/data/manifest.json.*{message}"):
        Dataset(f"gs://{bucket}/data")
    assert len(cloud.log) == 1


def test_damage_in_a_bucket_names_the_object(cloud, numbered):
    files = tree(numbered)
    first, second, third, fourth = sorted(path for path in files if path.endswith(".tar"))[:4]
    files[first] = files[first][:700] + b"?" + files[first][701:]
    files[second] = files[second][:-1024]
    del files[third]
    files[fourth] = files[fourth][:2048]  # between two samples
    ds = Dataset(cloud.upload("damaged", files))
    starts = ds._selection.reader.edges
    with pytest.raises(DataError, match=f"{cloud.url}/damaged/{first} is damaged.*checksum"):
        ds[0]
    with pytest.raises(DataError, match=f"{second} is damaged: it has"):
        ds[starts[1]]
    with pytest.raises(StorageError, match=f"{third} does not exist"):
        ds[starts[2]]
    with pytest.raises(DataError, match=f"{fourth} is damaged: it has 2,048 bytes"):
        ds[starts[3] + 5]


def test_a_shard_replaced_during_a_run_is_an_error_that_names_it(cloud, heavy):
    files = tree(heavy)
    *_, other, last = sorted(path for path in files if path.endswith(".tar"))
    batches = iter(Loader(Dataset(cloud.upload("data", files)), 2))
    next(batches)
    cloud.upload("data", {last: files[other]})
    with pytest.raises(DataError, match=f"{last} is damaged.*\n.*replaced during this run"):
        list(batches)


def test_an_object_replaced_between_two_reads_is_never_spliced(cloud):
    url = cloud.upload("data", {"file": bytes(2**20)})
    with open_file(f"{url}/file") as file:
        file.read(10)
        cloud.upload("data", {"file": b"x" * 2**20})
        with pytest.raises(StorageError, match="file was replaced while it was being read"):
            file.read()


@pytest.fixture
def vm(cloud, monkeypatch):
    monkeypatch.delenv("NO_GCE_CHECK")
    monkeypatch.setenv("GCE_METADATA_HOST", cloud.host)


def test_a_public_bucket_is_read_and_listed_with_no_look_for_credentials(cloud, url, vm):
    assert Dataset(url)[3]["__index__"] == 3
    assert len(open_store(url).list("index")) > 4
    assert {request.authorization for request in cloud.log} == {None}
    assert not any("token" in request.path for request in cloud.log)


def credentials_file(kind, cloud, folder):
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    token_url = f"{cloud.endpoint}/token"
    if kind == "service_account":
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        fields = {
            "private_key": key.decode(),
            "client_email": "a@example.com",
            "token_uri": token_url,
        }
    else:
        fields = dict.fromkeys(["client_id", "client_secret", "refresh_token"], "test")
    path = folder / "application_default_credentials.json"
    path.write_text(json.dumps({"type": kind, **fields}))
    return path


@pytest.mark.parametrize("way", ["metadata", "service_account", "authorized_user", "provider"])
def test_credentials_are_found_and_an_expired_token_is_renewed(
    cloud, url, numbered, vm, way, tmp_path, monkeypatch
):
    cloud.tokens, options = set(), None
    monkeypatch.setattr(subprocess, "Popen", None)
    if way == "provider":
        options = {
            "credential_provider": lambda: {"token": cloud.issue_token(), "expires_at": None}
        }
    elif way == "service_account":
        monkeypatch.setenv(
            "GOOGLE_APPLICATION_CREDENTIALS", str(credentials_file(way, cloud, tmp_path))
        )
    elif way == "authorized_user":
        monkeypatch.setenv("CLOUDSDK_CONFIG", str(credentials_file(way, cloud, tmp_path).parent))
        monkeypatch.setattr(
            "google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", f"{cloud.endpoint}/token"
        )
    ds = Dataset(url, storage_options=options)
    assert cloud.issued == 1
    cloud.tokens.clear()
    assert_same(list(Loader(ds, 50)), list(Loader(Dataset(numbered), 50)))
    assert cloud.issued == 2
    store = open_store(url, options)
    store.write("new", b"x")
    assert [entry.path for entry in store.list("") if "/" not in entry.path] == [
        "manifest.json",
        "new",
    ]
    store.delete(["new", "absent"])
    assert "new" not in cloud.tree("data")


def test_a_login_after_a_refusal_counts_without_a_restart(cloud, url, tmp_path, monkeypatch):
    cloud.tokens = set()
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setattr(
        "google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", f"{cloud.endpoint}/token"
    )
    with pytest.raises(StorageError, match="gcloud auth application-default login"):
        Dataset(url)
    credentials_file("authorized_user", cloud, tmp_path)
    assert len(Dataset(url)) == 1000


def test_broken_credentials_leave_public_buckets_open_and_are_named_otherwise(
    cloud, url, tmp_path, monkeypatch
):
    (tmp_path / "key.json").write_text("{")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    assert len(Dataset(url)) == 1000
    cloud.tokens = set()
    with pytest.raises(
        StorageError, match=r"found: no credentials, since those in .*key.json fail"
    ):
        Dataset(url)


def test_s3_requests_are_signed_with_the_keys_given(cloud, url):
    keys = {"access_key_id": "KEY", "secret_access_key": "test", "region": "eu-west-1"}
    assert len(Dataset(url.replace("gs:", "s3:"), storage_options=keys)) == 1000
    assert "Credential=KEY/" in cloud.log[0].authorization
    with pytest.raises(UsageError, match=r"cannot make a client.*regoin"):
        Dataset(url.replace("gs:", "s3:"), storage_options={"regoin": "x"})


@pytest.mark.slow
def test_torchs_workers_read_after_the_parent_has_whether_forked_or_spawned(cloud, url, numbered):
    code = """
        import torch
        from torch.utils.data import DataLoader
        from tarfold.loader import Dataset, Loader

        wanted = Dataset(sys.argv[2]).folds([1]).table()["n"].to_pylist()
        for cache, context in ((None, "fork"), ("memory", "fork"), ("memory", "spawn")):
            ds = Dataset(sys.argv[1], cache=cache).folds([1])
            held = iter(Loader(ds.select(range(20)), 1))
            next(held), next(iter(ds.webdataset()))
            options = dict(multiprocessing_context=context, timeout=100)
            options["num_workers"] = 2 if context == "fork" else 1
            assert torch.cat([b["n"] for b in DataLoader(ds, 50, **options)]).tolist() == wanted
            samples = DataLoader(ds.webdataset().decode(), None, **options)
            assert sorted(sample["json"]["n"] for sample in samples) == sorted(wanted)
            assert len(list(held)) == 19 and ds[199]["n"] == wanted[199]
        print("done")
    """
    assert run_python(code, url, numbered) == "done\n"
