import gc
import ipaddress
import json
import logging
import os
import socket
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from other_core import load_core

# Cloud clients and XLA would otherwise look for credentials and TPUs at the metadata address.
os.environ.update(
    PJRT_DEVICE="CPU", NO_GCE_CHECK="true", GLOO_SOCKET_IFNAME="lo", TF_CPP_MIN_LOG_LEVEL="3"
)
os.environ.update(TPU_SKIP_MDS_QUERY="1", TPU_ACCELERATOR_TYPE="v4-8", HF_HUB_OFFLINE="1")
# transformers 4 would import the tests' TensorFlow, and refuse its Keras 3.
os.environ.update(USE_TF="0")
for name in list(os.environ):
    if name.startswith(("GOOGLE_", "AWS_", "GCE_", "SLURM_", "OMPI_")) or name in (
        "RANK",
        "WORLD_SIZE",
    ):
        del os.environ[name]
# Nor may a test find the developer's own credentials, or a real endpoint.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT="http://127.0.0.1:1",
    STORAGE_EMULATOR_HOST="http://127.0.0.1:1",
    GCE_METADATA_HOST="127.0.0.1:1",
    CLOUDSDK_CONFIG=os.devnull,
    NO_ALBUMENTATIONS_UPDATE="1",
)

#: A test that needs one of these is slow without a mark: the storage server, worker processes,
#: other projects' files, or the datasets of `combinations/`.
SLOW_FIXTURES = {"cloud", "processes", "corpus", "stored", "episodes"}
#: These have few tests, and take half a minute or more.
LONGEST = {f"test_{name}" for name in ("examples", "install", "manual", "workers", "launch")}

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")
if "TARFOLD_TEST_CORE" in os.environ:  # as under `make sanitize`
    load_core(os.environ["TARFOLD_TEST_CORE"])


def pytest_configure():
    from tarfold import core

    if os.environ.get("TARFOLD_REQUIRE_CORE") == "1" and not core.decodes_jpegs():
        raise pytest.UsageError(f"tarfold would be tested with {core.describe()}")


def pytest_runtest_setup(item):
    from tarfold.beam_jobs import importing, runners
    from tarfold.shards.storage import local

    from support.direct import run_directly

    importing._UNUSED = ()  # or a command in this process would hide boto3 from later tests
    with_beam = vars(runners).setdefault("with_beam", runners._run_pipeline)
    local._flush = lambda path: None  # a twentieth of the time, and no test cuts the power
    runners._run_pipeline = with_beam if item.get_closest_marker("beam") else run_directly


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Begin with the files that take longest, so that no worker is left with one at the end."""
    seconds = Counter()
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")
        seconds[item.path] += 2 if item.get_closest_marker("slow") else 0.1
    items.sort(key=lambda item: (item.path.stem not in LONGEST, -seconds[item.path], item.path))


def pytest_collection_finish():
    # Or every full collection would walk all that torch, Beam and TensorFlow have imported.
    gc.freeze()


def pytest_make_parametrize_id(val, argname):
    # Archives hold the time, and xdist's workers must all find the same names.
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    connect = socket.socket.connect

    def guarded(self, address):
        if isinstance(address, tuple):
            assert ipaddress.ip_address(address[0]).is_loopback, f"a test reached for {address}"
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", guarded)


@pytest.fixture
def plain(monkeypatch):
    """Run as if the core had not been built."""
    monkeypatch.setattr("tarfold.core.is_native", False)
    monkeypatch.setattr("tarfold.loader.loader._warn_of_plain_python", lambda: None)


@pytest.fixture(scope="session")
def native():
    """The core's calls."""
    return pytest.importorskip("tarfold.core._native", reason="the core is not built")


@pytest.fixture(params=["native", "plain"])
def either_code(request):
    """Run the test with the core, and once more without it."""
    request.getfixturevalue(request.param)


@pytest.fixture
def make(tmp_path):
    """Convert records, given as dicts, and open the result."""
    from support import make_dataset

    numbers = iter(range(10_000))
    return lambda records, **options: make_dataset(
        tmp_path / str(next(numbers)), records, **options
    )


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """The folder of 1,000 samples: `n` from 0, 10 classes, and `x`, 24 numbers from n on."""
    from support import make_dataset, numbered_records

    folder = tmp_path_factory.mktemp("numbered")
    make_dataset(folder, numbered_records(1000), label="label", shard_size="200kB")
    return folder / "out"


@pytest.fixture(scope="session")
def moto():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()
    server.stop()


@pytest.fixture
def cloud(moto, monkeypatch):
    """A new bucket, which gs:// and s3:// both lead to. Retries come quickly."""
    from support.cloud import Cloud

    server = Cloud(moto)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.endpoint)
    monkeypatch.setenv("AWS_ENDPOINT", server.endpoint)
    monkeypatch.setattr("tarfold.shards.storage.remote.faults.FIRST_WAIT", 0.005)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session")
def heavy(tmp_path_factory):
    """The folder of 500 samples of 40 kB, in 20 shards of 1 MB."""
    import numpy as np

    from support import make_dataset

    folder, rng = tmp_path_factory.mktemp("heavy"), np.random.default_rng(0)
    records = [{"n": n, "x": rng.bytes(38_000)} for n in range(500)]
    make_dataset(folder, records, shard_size="1MB", features={"x": "uint8[38000]"})
    return folder / "out"


@pytest.fixture
def processes(monkeypatch):
    """Convert in worker processes, and split files, however small the sources."""
    monkeypatch.setattr("tarfold.convert.scan.cores.worker_count", lambda splits: 2)
    monkeypatch.setattr("tarfold.convert.sources.protocol._RUN_RECORDS", 16)


@pytest.fixture(scope="session")
def corpus():
    """Real files of other projects, by case: their line of index.json, and their paths."""
    if not os.environ.get("TARFOLD_CORPUS"):
        pytest.skip("TARFOLD_CORPUS is not set")
    root = Path(os.environ["TARFOLD_CORPUS"])
    cases = json.loads((root / "index.json").read_text())
    return {case["case"]: case | {"folder": root / case["case"]} for case in cases}
