"""`Pad`, `bucket`, `packed`, `steps`, `weights` and `mix`, on shards and on data in place."""

import json
from itertools import islice

import numpy as np
import pytest
import torch

from tarfold.beam_jobs import index
from tarfold.loader import Dataset, Loader, Pad, Predictions, RandomCrop, mix
from tarfold.shards import DataError, UsageError

from support import (
    Steps,
    assert_same,
    convert_quietly,
    encode,
    in_source_order,
    indexed,
    make_dataset,
    npy,
    run_python,
    tar_bytes,
    warnings_of,
    write_records,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*is padding")
ROOMS = [16, 32, 64, 150]


def tokens(n):
    """Each token tells its sample and its place. One list is long, and some are empty."""
    return 1000 * (n + 1) + np.arange(150 if n == 7 else n * 7 % 60)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    records = [{"n": n, "tokens": tokens(n), "label": n % 2} for n in range(240)]
    make_dataset(folder, records, label="label")
    index(folder / "in.tfrec", folder / "index", label="label")
    index(folder / "index", folder / "again", seed=1)
    return folder


@pytest.fixture(params=["out", "index"])
def ds(request, folder):
    return Dataset(folder / request.param)


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    """Its lists lie in the index, and its numbers need int64."""
    records = [{"n": -n, "tokens": np.arange(1 + n % 9) + 2**40, "label": n % 2} for n in range(50)]
    return make_dataset(tmp_path_factory.mktemp("short"), records, label="label")


def lists_of(batch, key="tokens"):
    return [row[:n].tolist() for row, n in zip(batch[key], batch[f"{key}.length"], strict=True)]


@pytest.mark.parametrize("name", ["out", "index", "again"])
def test_lengths_come_from_the_index(folder, name, monkeypatch):
    view = Dataset(folder / name)
    view = view.select(view.table()["n"].to_numpy() % 60 > 0)  # an empty list in place is read
    monkeypatch.setattr("tarfold.shards.reading.reader.Reader.fetch", None)
    table = view.table(["n", "tokens.length"]).to_pydict()
    assert table["tokens.length"] == [len(tokens(n)) for n in table["n"]]
    assert "tokens.length" not in view.table().column_names


def test_every_kind_of_list_has_the_length_that_a_batch_gives(make):
    def record(n):
        some = {"small": np.arange(n), "words": ["w" * 300] * n, "steps": Steps([[1, 2]] * n)}
        return some | {"raw": bytes(4 * n + 4), "even": np.ones(30)} if n != 2 else {"other": 1}

    view = in_source_order(make(list(map(record, range(4))), features={"raw": "int32[-1]"}))
    table = view.table([f"{key}.length" for key in ("small", "words", "steps", "raw", "even")])
    assert list(table.to_pydict().values()) == [*[[0, 1, 0, 3]] * 3, [1, 2, 0, 4], [30, 30, 0, 30]]


@pytest.mark.parametrize("transform", [None, dict])
@pytest.mark.parametrize("lengths", [40, [8, 40], "batch"])
def test_pad_fills_with_its_value_and_cuts_only_on_request(
    ds, short, either_code, lengths, transform
):
    pad = Pad(lengths, value=-1, truncate=lengths != "batch")
    for view in (ds.select(range(30)), short):
        stored = {sample["__index__"]: sample["tokens"].tolist() for sample in view}
        for batch in Loader(view, 10, pad={"tokens": pad}, transform=transform):
            rows = batch["__index__"].tolist()
            wanted = [stored[row][: None if lengths == "batch" else 40] for row in rows]
            longest = max(map(len, wanted))
            room = {40: 40, "batch": longest}.get(
                str(lengths) if lengths != 40 else 40, 8 if longest <= 8 else 40
            )
            assert batch["tokens"].tolist() == [one + [-1] * (room - len(one)) for one in wanted]
            assert lists_of(batch) == wanted


def test_batch_means_the_longest_after_the_transform(ds):
    def halve(sample):
        return {"ids": sample["tokens"][::2]}

    for batch in Loader(ds, 30, transform=halve, pad={"ids": Pad("batch")}):
        assert batch["ids"].shape[1] == batch["ids.length"].max() <= 75


def test_bucketed_steps_lose_no_token_and_have_one_length_on_all_ranks(ds):
    options = {"shuffle": True, "pad": {"tokens": Pad(ROOMS)}, "bucket": "tokens", "world_size": 2}
    ranks, found, rooms = [Loader(ds, 4, rank=rank, **options) for rank in range(2)], [], []
    for pair in zip(*ranks, strict=True):
        found += (lists := lists_of(pair[0]) + lists_of(pair[1]))
        rooms.append(min(room for room in ROOMS if room >= max(map(len, lists))))
        assert {batch["tokens"].shape[1] for batch in pair} == {rooms[-1]}
    assert sorted(found) == sorted(tokens(n).tolist() for n in range(240))
    assert set(rooms) == set(ROOMS)
    assert sorted(rooms) != rooms


@pytest.mark.parametrize("transform", [None, dict])
def test_packed_rows_have_every_token_once_with_its_segment_and_position(
    ds, either_code, transform
):
    rows, found = ds.packed("tokens", 64), []
    loader = Loader(
        rows, 8, True, drop_last=False, pad={"tokens": Pad(64, -1)}, transform=transform
    )
    for batch in loader:
        assert batch.keys() == {*rows[0], "__mask__"}
        for at in batch["__mask__"].nonzero()[:, 0]:
            values, segments, places = (
                batch[f"tokens{key}"][at] for key in ("", ".segment", ".position")
            )
            assert (values[segments == 0] == -1).all()
            assert torch.equal(segments > 0, torch.arange(64) < batch["tokens.length"][at])
            for number in range(1, segments.max() + 1):
                found.append(piece := values[segments == number].tolist())
                assert places[segments == number].tolist() == list(range(len(piece)))
            assert (
                rows[int(batch["__index__"][at])]["tokens"].tolist() == values.clamp(min=0).tolist()
            )
    wanted = [
        tokens(n)[at : at + 64].tolist() for n in range(240) for at in range(0, len(tokens(n)), 64)
    ]
    assert sorted(found) == sorted(wanted)


def test_short_lists_pack_and_packed_rows_can_be_selected(short):
    rows = short.packed("tokens", 6)
    found = [token for row in rows for token in row["tokens"][: row["tokens.length"]]]
    assert sorted(found) == sorted(token for sample in short for token in sample["tokens"])
    assert_same(rows.select([3, 1])[0], rows[3])
    assert (list(rows.features), rows.classes) == (["tokens"], [])


@pytest.mark.parametrize(
    "transform", [None, lambda sample: {"tokens": sample["tokens"], "n": sample["n"]}]
)
def test_a_mix_gives_each_views_own_samples_however_they_are_stored(
    ds, short, either_code, transform
):
    loader = Loader(mix([ds, short], [3, 1]), 8, True, transform=transform)
    assert len(loader) == 290 // 8
    for batch in loader:
        assert batch["__dataset__"].sum() == 2
        for at, found in enumerate(lists_of(batch)):
            sample = (ds, short)[batch["__dataset__"][at]][int(batch["__index__"][at])]
            assert found == sample["tokens"].tolist()
            assert (batch["n"][at], batch["__label__"][at]) == (sample["n"], sample["__label__"])


def test_mixed_images_are_cropped_into_their_rows_and_a_broken_one_is_masked(make):
    def plain(value, size, format):
        return {"image": encode(np.full((*size, 3), value, np.uint8), format), "n": value}

    first = make(
        [plain(n, (20, 30), "JPEG") for n in range(9)] + [{"image": b"\xff\xd8\xff", "n": 99}]
    )
    second = make([plain(n, (9, 9), "PNG") for n in range(100, 110)])
    options = {"image_size": (8, 8), "crop": RandomCrop(), "on_error": "mask"}
    for batch in Loader(mix([first, second]), 5, True, **options):
        assert torch.equal(batch["__mask__"], batch["n"] != 99)
        assert ((batch["image"].amax((1, 2, 3)) - batch["n"]).abs() <= 1)[batch["__mask__"]].all()


def real_samples(*ranks):
    """The view and the row of each real sample in a pass of these loaders."""
    return [
        tuple(pair)
        for step in zip(*ranks, strict=True)
        for one in step
        for pair in torch.stack([one["__dataset__"], one["__index__"]], 1)[one["__mask__"]].tolist()
    ]


@pytest.mark.filterwarnings("error:a pass over")
@pytest.mark.parametrize("options", [{}, {"drop_last": False}, {"bucket": "tokens"}])
@pytest.mark.parametrize("weights", [None, [0.5, 0.13, 0.07]])
def test_every_unshuffled_pass_over_a_mix_has_each_sample_once(short, weights, options):
    data = mix([short, short.select(range(13)), short.select(range(7))], weights)
    wanted = [(view, row) for view, size in enumerate([50, 13, 7]) for row in range(size)]
    ranks = [Loader(data, 8, rank=rank, world_size=2, **options) for rank in range(2)]
    first = real_samples(*ranks)
    assert sorted(first) == wanted
    assert first == real_samples(*ranks) == real_samples(Loader(data, 16, **options))
    counts = np.bincount([view for view, _ in first[:16]])
    assert abs(counts - np.array([50, 13, 7]) * 16 / 70).max() < 1


def test_an_unshuffled_mix_with_other_weights_says_that_it_is_no_validation(short):
    data = mix([short, short], [1, 3])
    assert "leaves out some samples and repeats others" in warnings_of(Loader, data, 4)
    for options in ({"shuffle": True}, {"drop_last": True}, {"steps": 5}):
        assert not warnings_of(Loader, data, 4, **options)


def test_a_state_of_an_unshuffled_mix_in_the_endless_order_goes_on_in_it(short):
    data = mix([short, short.select(range(13))])
    earlier, later = Loader(data, 8, drop_last=True), Loader(data, 8)  # as releases made it
    whole = real_samples(earlier)
    earlier.set_epoch(0)
    list(islice(earlier, 3))
    assert "a state's order" in warnings_of(later.load_state_dict, earlier.state_dict())
    assert real_samples(later) == whole[24:]


@pytest.mark.parametrize("option", ["mix", "balance", "weights"])
def test_a_state_resumes_with_weights_in_the_same_proportions_and_no_others(short, option):
    def loader(*weights):
        if option == "mix":
            return Loader(mix([short, short], weights), 6, True)
        return Loader(short, 6, **{option: weights * (25 if option == "weights" else 1)})

    def rows(batches):
        return [batch["__index__"].tolist() for batch in batches]

    first, second = loader(1, 3), loader(0.1, 0.3)
    head, state = rows(islice(first, 3)), json.loads(json.dumps(first.state_dict()))
    second.load_state_dict(state)
    assert head + rows(second) == rows(loader(1, 3))
    with pytest.raises(UsageError, match="cannot resume"):
        loader(1, 3.001).load_state_dict(state)
    state.pop("proportions", None)  # as releases saved it
    loader(1, 3).load_state_dict(state)


def new_ways(ds, short):
    return {
        "steps": (ds, {"steps": 7}),
        "weights": (ds, {"weights": np.arange(240) % 3}),
        "bucket": (ds, {"bucket": "tokens", "pad": {"tokens": Pad(ROOMS)}}),
        "packed": (ds.packed("tokens", 64), {}),
        "mix": (mix([ds, short], [2, 3]), {"steps": 9, "bucket": "tokens"}),
        "balanced mix": (mix([ds, short]), {"balance": [1, 3]}),
        "packed mix": (mix([ds.packed("tokens", 64), short.packed("tokens", 64)], [5, 1]), {}),
    }


@pytest.mark.slow
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(
    "way", ["steps", "weights", "bucket", "packed", "mix", "balanced mix", "packed mix"]
)
def test_a_state_resumes_on_another_number_of_ranks_and_in_no_other_loader(
    ds, short, way, persistent
):
    data, options = new_ways(ds, short)[way]

    def loaders(ranks):
        own = {"world_size": ranks, "persistent": persistent, **options}
        return [Loader(data, 12 // ranks, True, rank=rank, **own) for rank in range(ranks)]

    def steps(ranks):
        return (
            [row for one in step for row in one["tokens"].tolist()]
            for step in zip(*ranks, strict=True)
        )

    first = loaders(2)
    unbroken = [list(steps(first)) for _ in range(3)]
    assert {len(epoch) for epoch in unbroken} == {len(first[0])}
    assert unbroken[0] != unbroken[1]
    for loader in first:
        loader.set_epoch(1)
    list(islice(steps(first), 4))
    state, later = json.loads(json.dumps(first[1].state_dict())), loaders(3)
    for loader in later:
        loader.load_state_dict(state)
    assert [list(steps(later)) for _ in range(2)] == [unbroken[1][4:], unbroken[2]]
    with pytest.raises(UsageError, match="cannot resume"):
        Loader(ds, 12, True).load_state_dict(state)
    with pytest.raises(UsageError, match="cannot resume"):
        later[0].load_state_dict(Loader(ds, 12, True).state_dict())


def test_weights_follow_the_views_positions_also_with_outside_data(make, tmp_path):
    outside = write_records(tmp_path / "outside.tfrec", [{"n": n, "y": 0} for n in range(100, 120)])
    train, _ = make([{"n": n, "y": n % 2} for n in range(50)], label="y", train_only=outside).split(
        0
    )
    loader = Loader(train, 6, weights=train.table()["n"].to_numpy() % 5 == 0)
    assert {n % 5 for batch in loader for n in batch["n"].tolist()} == {0}


def test_balance_evens_out_the_ranges_of_a_continuous_label(make):
    view = make([{"y": 0.01 * n if n < 95 else 9.5} for n in range(100)], label="y")
    labels = torch.cat([one["__label__"] for one in Loader(view, 100, balance="classes", steps=10)])
    assert 0.4 < (labels > 9).float().mean() < 0.6


def test_batches_that_are_mostly_padding_are_said_once_with_advice_that_works(ds):
    loader = Loader(ds, 8, True)
    said = warnings_of(lambda: [list(loader) for _ in range(2)])
    assert said.count("of 'tokens' in these batches is padding; try bucket='tokens' with pad=") == 1
    for cured in (
        Loader(ds, 8, bucket="tokens", pad={"tokens": Pad(ROOMS)}),
        Loader(ds.packed("tokens", 64), 8),
    ):
        assert not warnings_of(list, cured)


def test_what_cannot_go_together_is_refused_at_once_with_the_reason(ds, short, make, tmp_path):
    rows, both = ds.packed("tokens", 64), mix([ds, short])
    other = make([{"n": 0.5, "tokens": [1, 2], "label": "a", "more": 1}] * 9, label="label")
    refused = {
        "balance, which has weights": lambda: Loader(
            ds, 4, weights=np.ones(240), balance="classes"
        ),
        "each of the 240 samples": lambda: Loader(ds, 4, weights=[1, 2]),
        "are all 0": lambda: mix([ds, short], [0, 0]),
        "no last step to pad": lambda: Loader(both, 4, True, drop_last=False),
        "has no samples": lambda: mix([ds, ds.select([])]),
        "so small that": lambda: len(Loader(mix([ds, short], [1, 1e-12]), 4, True)),
        r"only one has 'more'.*features=\['label', 'n', 'tokens'\]": lambda: Loader(
            mix([ds, other]), 4
        ),
        "'n' differs between": lambda: Loader(mix([ds, other]), 4, features=["n"]),
        "differ in their labels": lambda: Loader(
            mix([ds, other]), 4, features=["tokens", "__label__"]
        ),
        "packed alike": lambda: Loader(mix([rows, short]), 4),
        "bucket cannot go with packed": lambda: Loader(rows, 4, bucket="tokens"),
        "packed rows have only": lambda: Loader(rows, 4, pad={"tokens": 99}),
        "packed rows have none": lambda: Loader(rows, 4, balance="classes"),
        r"before packed\(\)": lambda: rows.split(0),
        "a packed view has rows": lambda: Predictions(rows, tmp_path),
        "'n' is no list": lambda: ds.packed("n", 8),
        "'n' is no loaded list": lambda: Loader(ds, 4, bucket="n"),
        "for a transform's key": lambda: Loader(ds, 4, transform=dict, pad={"new": Pad([1, 2])}),
        "1 samples' 'tokens' are longer than 64.*of 150": lambda: Loader(
            ds, 4, pad={"tokens": Pad([8, 64])}
        ),
        "cannot be padded with 0.5": lambda: Loader(ds, 4, pad={"tokens": Pad(150, 0.5)}),
        "no length to truncate": lambda: Pad("batch", truncate=True),
    }
    for reason, call in refused.items():
        with pytest.raises(UsageError, match=f"(?s){reason}"):
            call()
    assert "__label__" not in next(iter(Loader(mix([ds, other]), 4, features=["tokens"])))
    with pytest.raises(DataError, match=r"Pad\(64, truncate=True\)"):
        list(Loader(ds, 4, pad={"tokens": 64}))


@pytest.mark.slow
def test_xla_compiles_once_for_each_listed_length(folder):
    code = f"""
        import torch, torch_xla, torch_xla.debug.metrics as metrics
        from tarfold.loader import Dataset, Loader, Pad

        options = dict(pad=dict(tokens=Pad({ROOMS})), bucket="tokens", device="xla")
        loader, total = Loader(Dataset(sys.argv[1]), 8, True, **options), torch.zeros(2).to("xla")
        for batch in loader:
            total += batch["tokens"].sum()
        print(metrics.metric_data("CompileTime")[0])
    """
    assert int(run_python(code, folder / "out")) == len(ROOMS)


def test_what_a_transform_adds_is_never_cut_to_a_shorter_listed_length(short):
    def ended(sample):
        return {"tokens": np.append(sample["tokens"], 1)}

    loader = Loader(short, 1, transform=ended, pad={"tokens": Pad([8, 16], truncate=True)})
    with pytest.raises(DataError, match=r"(?s)longer than its step's 8.*Pad\('batch'\)"):
        list(loader)


def test_a_transforms_lists_are_padded_also_where_all_are_empty(short):
    batch = next(iter(Loader(short, 2, transform=lambda _: {"y": []}, pad={"y": Pad(2, -1)})))
    assert (batch["y"].tolist(), batch["y.length"].tolist()) == ([[-1, -1]] * 2, [0, 0])


def test_a_transform_of_packed_rows_may_add_keys_of_varying_shape(short):
    def first(transform, **options):
        return next(iter(Loader(short.packed("tokens", 16), 8, transform=transform, **options)))

    def starts(row):
        return row | {"starts": np.unique(row["tokens.segment"], return_index=True)[1]}

    with pytest.raises(DataError, match=r"pad=\{'starts'"):
        first(starts)
    padded, listed = first(starts, pad={"starts": 16}), first(starts, collate="list")
    assert lists_of(padded, "starts") == [one.tolist() for one in listed["starts"]]
    assert padded["tokens"].shape == listed["tokens"].shape == listed["tokens.segment"].shape
    with pytest.raises(DataError, match="another key for it"):
        first(lambda row: {"tokens": row["tokens"][row["tokens.segment"] == 1]})


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    """The same tokens as lists, as a map's arrays, as records' raw bytes and as a tar's files."""
    folder, numbers = tmp_path_factory.mktemp("arrays"), range(1, 30)
    lists = make_dataset(folder / "a", [{"npy": tokens(n)} for n in numbers], folds=1)
    as_array = {"map": lambda one: {"npy": one["npy"].astype("int32")}, "folds": 1}
    convert_quietly(folder / "a/in.tfrec", folder / "mapped", **as_array)
    raw = [{"npy": tokens(n).astype("uint16").tobytes()} for n in numbers]
    write_records(folder / "raw.tfrec", raw)
    (folder / "in.tar").write_bytes(tar_bytes([(f"{n}.npy", npy(tokens(n))) for n in numbers]))
    return {
        "lists": lists,
        "mapped": Dataset(folder / "mapped"),
        "raw": indexed(folder / "raw.tfrec", folder / "b", True, features={"npy": "uint16[-1]"}),
        "files": indexed(folder / "in.tar", folder / "c"),
    }


@pytest.mark.parametrize("name", ["mapped", "raw", "files"])
def test_arrays_of_one_axis_pack_as_lists_do(arrays, name, either_code):
    ours, theirs = (
        next(iter(Loader(in_source_order(arrays[one]).packed("npy", 64), 16)))
        for one in (name, "lists")
    )
    assert ours.keys() == theirs.keys()
    assert all(ours[key].tolist() == theirs[key].tolist() for key in ours)


def test_arrays_of_one_length_pack(make):
    records = [{"x": np.arange(5, dtype="int16").tobytes()}] * 2
    row = make(records, features={"x": "int16[5]"}).packed("x", 4)
    assert sorted(one["x"].tolist() for one in row) == [[0, 1, 2, 3]] * 2 + [[4, 4, 0, 0]]


def test_a_broken_file_is_not_left_out_of_packed_rows_in_silence(tmp_path):
    files = [npy(np.arange(3)), npy(np.arange(4)), npy(np.arange(0)), b"no array"]
    (tmp_path / "in.tar").write_bytes(tar_bytes([(f"{n}.npy", one) for n, one in enumerate(files)]))
    view = indexed(tmp_path / "in.tar", tmp_path / "out")
    assert warnings_of(view.packed, "npy", 8).startswith("1 samples are in no packed row")
    labelled = view.select([0, 3]).with_columns({"__label__": [0, 1]})
    assert warnings_of(labelled.packed, "npy", 8).startswith("1 samples are in no packed row")


@pytest.mark.parametrize("transform", [None, dict])
def test_lists_and_arrays_of_one_axis_mix(arrays, transform):
    views = [arrays[name] for name in ("mapped", "lists", "raw")]
    batches = list(Loader(mix(views), 2, bucket="npy", transform=transform, threads=0))
    found = [one for batch in batches for one in lists_of(batch, "npy")][:87]
    assert sorted(found) == sorted(3 * [tokens(n).tolist() for n in range(1, 30)])
    batches += Loader(mix([one.packed("npy", 64) for one in views]), 2, transform=transform)
    assert {batch["npy"].dtype for batch in batches} == {torch.int64}
