"""`DeviceLoader` on torch_xla's CPU device. The runtime starts once, so each test is a process."""

import json

import numpy as np
import pytest

from support import encode, make_dataset, pixels, run_python

pytestmark = pytest.mark.slow

IMPORTS = """
        import json
        import torch
        import torch_xla
        from tarfold.loader import Dataset, Loader, TarfoldError
        from tarfold.loader.xla import DeviceLoader
"""


def test_batches_arrive_on_the_device_unchanged(tmp_path):
    records = [
        {
            "n": n,
            "name": f"sample {n}",
            "image": encode(pixels(6, 8, seed=n)),
            "depth": encode(np.full((2, 2), 65_000 + n, np.uint16)),
            "tokens": np.arange(n) + 2**40,
        }
        for n in range(22)
    ]
    make_dataset(tmp_path, records, label="n")
    output = run_python(
        IMPORTS
        + """
        import torch_xla.debug.metrics as metrics

        ds = Dataset(sys.argv[1])
        host = Loader(ds, 4, True, drop_last=False)
        moved = DeviceLoader(Loader(ds, 4, True, drop_last=False))
        assert len(host) == len(moved) == 6
        assert not torch_xla._XLAC._xla_runtime_is_initialized()
        host.set_epoch(4)
        moved.set_epoch(4)
        for _ in range(2):
            for wanted, batch in zip(host, moved, strict=True):
                assert list(batch) == list(wanted)
                assert batch.pop("name") == wanted["name"]
                assert batch["image"].dtype == torch.uint8
                for key, tensor in batch.items():
                    assert tensor.device.type == "xla"
                    assert tensor.cpu().tolist() == wanted[key].tolist(), key

        # Unless each step is marked, and has the same shapes, the graph differs every time.
        total, compilations = torch.ones(2).to(moved.device), []
        for _ in range(2):
            for batch in moved:
                total += (batch["n"] * batch["__mask__"]).sum()
                compilations.append((metrics.metric_data("CompileTime") or [0])[0])
        assert compilations[2] == compilations[-1] > 0, compilations
        assert total.tolist() == [1 + 2 * sum(range(22))] * 2

        batches = iter(moved)
        next(batches), next(batches)
        again = DeviceLoader(Loader(ds, 4, True, drop_last=False))
        again.load_state_dict(moved.state_dict())
        assert [b["name"] for b in again] == [b["name"] for b in batches] != []

        nested = lambda batch: {"targets": [{"depth": one, "name": "a"} for one in batch["depth"]]}
        target = next(iter(Loader(ds, 4, batch_transform=nested, device="xla")))["targets"][0]
        assert target["depth"].device.type == "xla" and target["depth"].min().item() >= 65_000

        def fail(sample):
            raise KeyError("mine")

        try:
            list(DeviceLoader(Loader(ds, 4, transform=fail)))
        except KeyError:
            print("raised")
        """,
        tmp_path / "out",
    )
    assert output == "raised\n"


def test_replicas_that_are_threads_each_get_their_share_of_one_loader(numbered):
    output = run_python(
        IMPORTS
        + """
        from concurrent.futures import ThreadPoolExecutor

        loader = DeviceLoader(Loader(Dataset(sys.argv[1]).select(range(48)), 4, shuffle=True))

        def replica(rank):
            epochs = [list(loader) for _ in range(2)]
            devices = sorted({str(batch["x"].device) for batch in epochs[0]})
            rows = [[n for batch in e for n in batch["__index__"].tolist()] for e in epochs]
            other = ThreadPoolExecutor(1).submit(iter, loader._loader).exception()
            sys.stdout.write(json.dumps([rank, len(loader), devices, rows, str(other)]) + "\\n")
            sys.stdout.flush()

        torch_xla.launch(replica, start_method="fork")
        """,
        numbered,
        env={"CPU_NUM_DEVICES": "4"},
    )
    replicas = sorted(json.loads(line) for line in output.splitlines())
    assert [one[:3] for one in replicas] == [[rank, 3, [f"xla:{rank}"]] for rank in range(4)]
    first, second = ([row for one in replicas for row in one[3][epoch]] for epoch in range(2))
    assert sorted(first) == sorted(second) == list(range(48))
    assert first != second
    assert all("DeviceLoader in place of MpDeviceLoader" in one[4] for one in replicas)
