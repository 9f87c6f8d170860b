"""gs:// through obstore, against a storage server on loopback."""

import pickle
import urllib.request

import pytest
from moto.server import ThreadedMotoServer
from obstore.store import GCSStore

from tarfold.loader import Dataset, Loader
from tarfold.shards import DataError, StorageError

from support import assert_same, run_python, tree


def dummy_token():
    return {"token": "test", "expires_at": None}


@pytest.fixture(scope="module")
def options():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    urllib.request.urlopen(urllib.request.Request(f"{url}/bucket", method="PUT")).close()
    yield {
        "base_url": url,
        "client_options": {"allow_http": True},
        "credential_provider": dummy_token,
    }
    server.stop()


def upload(options, prefix, files):
    store = GCSStore("bucket", **options)
    for path, data in files.items():
        store.put(f"{prefix}/{path}", data)
    return f"gs://bucket/{prefix}"


@pytest.fixture(scope="module")
def url(options, numbered):
    return upload(options, "some data/v1", tree(numbered))


def test_a_bucket_gives_the_same_as_the_local_folder(options, url, numbered):
    local, remote = Dataset(numbered), Dataset(url + "/", storage_options=options)
    for settings in ({}, {"shuffle": True, "rank": 1, "world_size": 3}):
        assert_same(list(Loader(remote, 32, **settings)), list(Loader(local, 32, **settings)))
    assert_same(remote[777], local[777])
    assert remote.table() == local.table()
    assert [s["x.npy"] for s in remote.webdataset()] == [s["x.npy"] for s in local.webdataset()]


def test_a_used_dataset_can_be_pickled(options, url):
    ds = Dataset(url, storage_options=options).folds([2])
    assert_same(pickle.loads(pickle.dumps(ds))[5], ds[5])


def test_damage_in_a_bucket_names_the_object(options, numbered):
    files = tree(numbered)
    first, second, third = sorted(path for path in files if path.endswith(".tar"))[:3]
    files[first] = files[first][:700] + b"?" + files[first][701:]
    files[second] = files[second][:-1024]
    del files[third]
    ds = Dataset(upload(options, "damaged", files), storage_options=options)
    starts = ds._reader.edges
    with pytest.raises(DataError, match=f"gs://bucket/damaged/{first} is damaged.*checksum"):
        ds[0]
    with pytest.raises(DataError, match=f"{second} is damaged: it has"):
        ds[starts[1]]
    with pytest.raises(StorageError, match=f"{third} does not exist"):
        ds[starts[2]]
    with pytest.raises(StorageError, match="no dataset here: gs://bucket/absent/"):
        Dataset("gs://bucket/absent", storage_options=options)


def test_a_forked_child_gets_an_error_and_does_not_hang(options, url):
    output = run_python(
        """
        import os
        from tarfold.loader import Dataset, TarfoldError

        options = {
            "base_url": sys.argv[2],
            "client_options": {"allow_http": True},
            "credential_provider": lambda: {"token": "test", "expires_at": None},
        }
        ds = Dataset(sys.argv[1], storage_options=options)
        if not os.fork():
            try:
                ds[0]
            except TarfoldError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        """,
        url,
        options["base_url"],
    )
    assert "multiprocessing_context='spawn'" in output
