import ipaddress
import json
import os
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Cloud clients and XLA would otherwise look for credentials and TPUs at the metadata address.
os.environ.update(
    PJRT_DEVICE="CPU", NO_GCE_CHECK="true", GLOO_SOCKET_IFNAME="lo", TF_CPP_MIN_LOG_LEVEL="3"
)
for name in ("RANK", "WORLD_SIZE", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"):
    os.environ.pop(name, None)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")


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
def corpus():
    """Real files of other projects, by case: their line of index.json, and their paths."""
    if not os.environ.get("TARFOLD_CORPUS"):
        pytest.skip("TARFOLD_CORPUS is not set")
    root = Path(os.environ["TARFOLD_CORPUS"])
    cases = json.loads((root / "index.json").read_text())
    return {case["case"]: case | {"folder": root / case["case"]} for case in cases}
