"""A new kind of view is one module, and all else works with it. CONTRIBUTING.md shows this one."""

import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

from tarfold.loader import Dataset, Loader, Predictions, RandomCrop, mix
from tarfold.loader.batch.makers.labels import IndexMaker
from tarfold.loader.batch.makers.maker import Maker
from tarfold.loader.dataset import dataset_of, selection_of
from tarfold.loader.fetch.pieces import Pieces
from tarfold.loader.views.view import SingleView
from tarfold.shards import UsageError

from support import encode, pixels, run_python


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    guide = (Path(__file__).parents[3] / "CONTRIBUTING.md").read_text()
    path = tmp_path_factory.mktemp("guide") / "repeated.py"
    path.write_text(re.search(r"## Adding a view.*?```python\n(.*?)```", guide, re.S)[1])
    return path


@pytest.fixture
def repeated(module, monkeypatch):
    monkeypatch.syspath_prepend(module.parent)
    from repeated import repeated

    return repeated


def pairs_of(batches):
    return [
        (n, copy)
        for batch in batches
        for n, copy in zip(
            *(batch[key][batch["__mask__"]].tolist() for key in ("n", "copy")), strict=True
        )
    ]


@pytest.mark.parametrize("transform", [None, dict])
@pytest.mark.parametrize("shuffle", [False, True, "full"])
def test_ranks_share_each_of_its_samples_once(repeated, numbered, shuffle, transform):
    val = Dataset(numbered).split(0)[1]
    options = {"drop_last": False, "world_size": 2, "transform": transform}
    batches = [
        batch
        for rank in (0, 1)
        for batch in Loader(repeated(val, 3), 32, shuffle, rank=rank, **options)
    ]
    numbers = sorted(val.table("n")[0].to_pylist())
    assert sorted(pairs_of(batches)) == [(n, copy) for n in numbers for copy in range(3)]
    for batch in batches:
        assert torch.equal(batch["x"], batch["n"][:, None] + torch.arange(24))
        assert torch.equal(batch["__label__"], batch["n"] % 10)


def test_a_key_that_survives_a_transform_survives_that_of_a_batch_too(repeated, numbered):
    loader = Loader(repeated(Dataset(numbered), 2), 4, batch_transform=lambda batch: {})
    assert next(iter(loader))["copy"].tolist() == [0, 1, 0, 1]


def test_it_resumes_on_itself_alone(repeated, numbered):
    def loader(times):
        return Loader(repeated(Dataset(numbered), times), 50, shuffle=True)

    first, second = loader(2), loader(2)
    head = list(islice(first, 7))
    second.load_state_dict(first.state_dict())
    assert pairs_of([*head, *second]) == pairs_of(loader(2))
    with pytest.raises(UsageError, match=r"the view .* differs"):
        loader(3).load_state_dict(first.state_dict())


def test_it_mixes_with_its_like(repeated, numbered):
    train, val = Dataset(numbered).split(0)
    batch = next(iter(Loader(mix([repeated(train, 2), repeated(val, 2)], [1, 1]), 8)))
    assert sorted(pairs_of([batch])) == [
        (n, c) for n in batch["n"].unique().tolist() for c in (0, 1)
    ]
    is_val = np.isin(batch["n"], val.table("n")[0])
    assert batch["__dataset__"].tolist() == is_val.tolist() and is_val.sum() == 4
    for other in (val, repeated(val, 3)):
        with pytest.raises(UsageError, match=r"(?s)of one kind.*2 of each sample"):
            Loader(mix([repeated(train, 2), other]), 8)


def test_its_copies_are_averaged_in_their_samples_predictions(repeated, numbered, tmp_path):
    val = Dataset(numbered).split(0)[1]
    predictions = Predictions(val, tmp_path)
    for batch in Loader(repeated(val, 2), 64, transform=lambda sample: {"n": sample["n"]}):
        predictions.add(batch, batch["n"] + batch["copy"])
    assert predictions.table()[1].to_pylist() == [
        n + 0.5 for n in sorted(val.table("n")[0].to_pylist())
    ]


def test_what_it_does_not_implement_is_refused(repeated, numbered):
    view = repeated(Dataset(numbered), 2)
    for attempt in (
        view.table,
        lambda: view.select([0]),
        lambda: Loader(view, 4, balance="classes"),
        lambda: Loader(view, 4, bucket="x"),
    ):
        with pytest.raises(UsageError, match="repeated samples"):
            attempt()


def test_the_stored_makers_refuse_samples_of_several_pieces(numbered, monkeypatch):
    monkeypatch.delattr(PairView, "makers")
    with pytest.raises(AssertionError, match="needs its own makers"):
        dataset_of(PairView(selection_of(Dataset(numbered))))[0]


def test_one_sample_of_any_view_needs_no_torch(module, numbered):
    code = """
        from repeated import repeated
        from tarfold.loader import Dataset
        ds = Dataset(sys.argv[1])
        print(repeated(ds, 2)[5]["n"] == ds[2]["n"], ds.packed("x", 48)[0]["x.length"])
    """
    assert run_python(code, numbered, without=["torch"], cwd=module.parent) == "True 48\n"


@dataclass(frozen=True)
class PairView(SingleView):
    """Sample i has the images of the stored samples 2i and 2i + 1."""

    noun = digest = "pairs"

    def __len__(self):
        return len(self.selection) // 2

    def pieces(self, positions):
        rows = self.selection.rows.at((2 * positions[:, None] + [0, 1]).ravel())
        return [Pieces(positions, positions, rows, rows, first=2 * np.arange(len(positions) + 1))]

    def makers(self, inputs):
        return [PairMaker(), IndexMaker()]


class PairMaker(Maker):
    def values(self, part):
        images = part.decoder.values(part.decoder.features["image"], part.run)
        return {"pair": list(np.reshape(images, (len(part), 2, *images[0].shape)))}


@pytest.mark.parametrize("transform", [None, dict])
def test_the_pieces_of_a_sample_share_its_crop_and_its_failure(make, transform):
    image = encode(pixels())
    records = [{"n": n, "image": image[:-40] if n == 19 else image} for n in range(24)]
    ds = make(records, folds=1)
    view = dataset_of(PairView(selection_of(ds.select(np.argsort(ds.table("n")[0])))))
    options = {"image_size": (8, 8), "crop": RandomCrop(), "on_error": "mask"}
    (batch,) = Loader(view, 12, transform=transform, **options)
    assert batch["__mask__"].tolist() == [at != 9 for at in range(12)]
    pairs = batch["pair"][batch["__mask__"]]
    assert torch.equal(pairs[:, 0], pairs[:, 1])
    assert len(pairs.unique(dim=0)) == 11
