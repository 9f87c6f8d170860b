"""Transforms in processes, from other libraries, and what `stats()` says of each stage."""

import os
import threading
import time
from itertools import islice

import numpy as np
import pytest
import torch

from tarfold.cli.main import main
from tarfold.loader import Dataset, Loader, TarfoldError
from tarfold.loader.decode import images as image_decoder
from tarfold.shards import UsageError

from support import assert_same, encode, pixels, run_python, tree


@pytest.fixture(scope="module")
def ds(numbered):
    return Dataset(numbered).select(range(200))


@pytest.mark.slow
def test_processes_give_the_batches_of_threads_and_survive_errors_and_deaths(ds):
    settings, parent = {"scale": 1, "fault": None}, os.getpid()

    def noisy(sample, rng):
        if settings["fault"] == "die":
            os.kill(os.getpid(), 9)
        if settings["fault"]:
            raise KeyError("mine")
        return {"x": sample["x"] * settings["scale"] + rng.random(), "text": str(sample["n"])}

    def mix(batch, rng):
        assert threading.current_thread().name.startswith("tarfold") or os.getpid() != parent
        return batch | {"x": batch["x"] * rng.random(), "elsewhere": os.getpid() != parent}

    loaders = [
        Loader(ds, 16, True, transform=noisy, batch_transform=mix, processes=n) for n in (0, 2)
    ]
    for settings["scale"] in (1, 2):
        threaded, processed = map(list, loaders)
        assert_same(processed, [batch | {"elsewhere": True} for batch in threaded])
    settings["fault"] = "raise"
    with pytest.raises(KeyError, match="mine") as caught:
        list(loaders[1])
    assert caught.value.__notes__[0].startswith("in the transform of sample")
    settings["fault"] = "die"
    with pytest.raises(TarfoldError, match=r"worker process \d+ ended by SIGKILL"):
        list(loaders[1])
    settings["fault"] = None
    assert len(list(loaders[1])) == 12
    settings["lock"] = threading.Lock()
    with pytest.raises(UsageError, match="cannot be sent to other processes"):
        iter(loaders[1])


@pytest.mark.slow
def test_torchvision_and_albumentations_repeat_in_processes_and_differ_by_sample(make):
    import albumentations
    from torchvision.transforms import v2

    vision = v2.Compose([v2.ToImage(), v2.RandomCrop(8), v2.ColorJitter(0.5)])
    album = albumentations.Compose([albumentations.RandomCrop(8, 8)])

    def augment(sample, rng):
        album.set_random_seed(int(rng.integers(2**31)))
        return {
            "image": vision(sample["image"]),
            "album": album(image=sample["image"])["image"],
            "noise": np.random.random(),
        }

    ds = make([{"image": encode(pixels(64, 64))}] * 16)
    assert next(iter(Loader(ds, 16, transform=augment)))["image"].shape == (16, 3, 8, 8)
    loader = Loader(ds, 16, transform=augment, processes=1)
    (first,), (second,) = loader, loader
    loader.set_epoch(0)
    assert_same(list(loader), [first])
    for key in ("image", "album", "noise"):
        assert len(torch.cat([first[key], second[key]]).unique(dim=0)) >= 31


def test_a_persistent_loader_has_the_next_epochs_batches_before_they_are_asked_for(ds):
    built = threading.Semaphore(0)
    loader = Loader(ds, 20, True, persistent=True, batch_transform=lambda b: built.release() or b)
    assert len(list(loader)) == 10
    assert all(built.acquire(timeout=30) for _ in range(13))


def test_a_transforms_torch_calls_start_no_more_threads(ds):
    before = torch.get_num_threads()
    loader = Loader(ds, 20, batch_transform=lambda batch: {"threads": torch.get_num_threads()})
    assert {batch["threads"] for batch in loader} == {1}
    assert torch.get_num_threads() == before


def spin(seconds):
    start = time.thread_time()
    while time.thread_time() - start < seconds:
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("slow", "limit", "advice"),
    [
        ("storage", "storage", "cache="),
        ("decoding", "decoding", "threads="),
        ("transform", "transform", "processes="),
        ("batch_transform", "transform", "on the device"),
        ("step", None, "keeps up"),
    ],
)
def test_stats_name_the_stage_that_was_slowed(
    make, cloud, tmp_path, monkeypatch, slow, limit, advice
):
    """Each is slowed a hundredfold, so the verdict does not depend on the machine's speed."""
    ds, options = make([{"image": encode(pixels(4, 4))}] * 80, folds=1), {}
    if slow == "storage":
        ds = Dataset(cloud.upload("ds", tree(tmp_path / "0/out")))
        cloud.fault = lambda request: "slow" if request.path.endswith(".tar") else None
    elif slow == "decoding":
        real = image_decoder.decode_image
        monkeypatch.setattr(image_decoder, "decode_image", lambda *args: spin(0.01) or real(*args))
    elif slow != "step":
        options[slow] = lambda values: spin(0.01 if slow == "transform" else 0.1) or values
    loader = Loader(ds, 12, **options)
    assert loader.stats()["samples"] == 0
    for _ in loader:
        time.sleep(slow == "step")
    stats = loader.stats()
    assert (stats["limit"], stats["samples"]) == (limit, 80), stats
    assert advice in stats["advice"]
    assert stats["samples_per_second"] == 80 / stats["seconds"]
    assert sum(stats["waited_for"].values()) == pytest.approx(stats["waited"], abs=0.05)


def test_stats_name_the_stage_in_a_persistent_loaders_later_epochs_too(ds):
    loader = Loader(ds, 100, persistent=True, threads=0, batch_transform=lambda b: spin(0.2) or b)
    for _ in range(3):
        assert len(list(loader)) == 2
        assert loader.stats()["limit"] == "transform"


@pytest.mark.slow
def test_bench_gives_a_rate_and_a_verdict(make, cloud, tmp_path, capsys):
    make([{"image": encode(pixels(4 + n, 4))} for n in range(8)], folds=1)
    url = cloud.upload("ds", tree(tmp_path / "0/out"))
    cloud.fault = lambda request: "slow" if request.path.endswith(".tar") else None
    assert main(["bench", url, "--batch-size=4"]) == 0
    said = capsys.readouterr().out
    assert "images resized to 224x224" in said
    assert "samples per second (8 in" in said
    assert "The limit is storage. For more, try Dataset(url, cache=" in said


def test_every_batch_has_the_same_shapes_and_types(make):
    ds = make([{"tokens": np.arange(n % 50 + 1)} for n in range(1003)])
    batches = list(Loader(ds, 32, True, pad={"tokens": 64}, drop_last=False))
    forms = {tuple((key, one.shape, one.dtype) for key, one in b.items()) for b in batches}
    assert (len(batches), len(forms), batches[-1]["tokens"].shape) == (32, 1, (32, 64))


def test_a_resume_on_fewer_ranks_reads_and_decodes_only_what_is_left(make, monkeypatch):
    ds, taken, decoded, fetched = make([{"n": n} for n in range(10_000)]), [], [], []
    for rank in range(4):
        loader = Loader(ds, 10, True, rank=rank, world_size=4)
        taken += (row for batch in islice(loader, 200) for row in batch["__index__"].tolist())
    state, fetch = loader.state_dict(), ds._selection.reader.stored.fetch
    monkeypatch.setattr(
        ds._selection.reader.stored, "fetch", lambda *a, **k: fetched.extend(a[0]) or fetch(*a, **k)
    )
    for rank in range(2):
        note = lambda sample: decoded.append(sample["__index__"]) or sample  # noqa: E731
        loader = Loader(ds, 20, True, rank=rank, world_size=2, transform=note)
        loader.load_state_dict(state)
        assert len(list(loader)) == 50
    assert sorted(taken + decoded) == list(range(10_000))
    assert len(fetched) == 50 * 40


@pytest.mark.slow
def test_an_epoch_leaves_nothing_behind_per_sample(make, tmp_path):
    """By Python's own count of its objects. The benchmarks measure the memory."""
    make([{"n": n} for n in range(2000)], folds=1)
    said = run_python(
        """
        import gc, numpy
        from tarfold.loader import Dataset, Loader

        view = Dataset(sys.argv[1]).select(numpy.arange(1_000_000) % 2000)
        loader, blocks = Loader(view, 1000, True, threads=4), []
        for step, batch in enumerate(loader):
            if step in (100, 999):
                gc.collect()
                blocks.append(sys.getallocatedblocks())
        print(blocks[1] - blocks[0])
        """,
        tmp_path / "0/out",
    )
    assert int(said) < 5000


@pytest.mark.parametrize("processes", [0, 1])
@pytest.mark.parametrize("option", ["transform", "batch_transform"])
def test_a_changed_transform_reaches_a_persistent_loaders_next_pass(ds, option, processes):
    settings = {"scale": 1}
    options = {option: lambda one: {"n": one["n"] * 0 + settings["scale"]}, "processes": processes}
    loader = Loader(ds.select(range(40)), 10, persistent=True, **options)
    for scale in (1, 2, 2, 3):
        settings["scale"] = scale
        assert {int(n) for batch in loader for n in batch["n"]} == {scale}


AUGMENTATION = """
import dataclasses

STRENGTH, extra = 1, None


class Config:
    shift = 0


@dataclasses.dataclass
class Note:
    n: int


class Refusal(Exception):
    pass


def scale(sample):
    if STRENGTH is None:
        raise Refusal
    return {"n": STRENGTH + Config.shift, "note": Note(bool(extra))}
"""


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


@pytest.mark.slow
def test_processes_see_what_a_program_has_set_in_its_own_modules(ds, tmp_path, monkeypatch):
    (tmp_path / "augmentation.py").write_text(AUGMENTATION)
    monkeypatch.syspath_prepend(tmp_path)
    import augmentation

    loader = Loader(ds.select([0]), 1, transform=augmentation.scale, processes=1)
    for augmentation.STRENGTH, augmentation.Config.shift in ((100, 0), (100, 5)):
        (batch,) = loader
        assert batch["n"].item() == 100 + augmentation.Config.shift
        assert batch["note"] == [augmentation.Note(False)]
    augmentation.STRENGTH = None
    with pytest.raises(augmentation.Refusal):
        list(loader)
    for augmentation.extra in (threading.Lock(), Unloadable()):
        with pytest.warns(UserWarning, match="processes import them anew"):
            assert [batch["n"].item() for batch in loader] == [1]
