"""Windows of RLDS folders that TensorFlow Datasets builds, against it and against tf.data."""

from functools import cache, partial

import numpy as np
import pytest
import torch

from tarfold.loader import Dataset, Loader, TarfoldError

from support import (
    assert_same,
    convert_quietly,
    in_source_order,
    indexed,
    pillow_pixels,
    warnings_of,
)
from support.episodes import ACTION, EPISODE_ID, INSTRUCTION, STATE, build_rlds, built_by_tfds
from support.windows import cut_by_hand

pytestmark = pytest.mark.slow

IMAGE, WRIST = "steps/observation/image", "steps/observation/wrist_image"
#: As a policy takes them: a short history, and a chunk of actions.
OFFSETS = {
    IMAGE: [-1, 0],
    WRIST: 0,
    STATE: [-2, 0],
    ACTION: range(4),
    INSTRUCTION: 0,
    "steps/reward": 1,
    "steps/is_last": range(4),
}
LENGTHS = {"jpeg": (5, 21, 3, 1, 7, 6), "png": (9, 0, 2, 18, 6)}
STORAGES = ["index", "shards"]

every_encoding = pytest.mark.parametrize("encoding", LENGTHS)
every_storage = pytest.mark.parametrize("storage", STORAGES)
every_edge = pytest.mark.parametrize(("edge", "stride"), [("repeat", 1), ("zero", 2), ("drop", 1)])


def store(source, folder, **options):
    """Return the source's datasets, by storage."""
    indexed(source, folder / "index", folds=1, **options)
    convert_quietly(source, folder / "shards", folds=1, **options)
    return {name: Dataset(folder / name) for name in STORAGES}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @cache
    def build(encoding):
        folder = tmp_path_factory.mktemp(encoding)
        rlds = build_rlds(folder, LENGTHS[encoding], encoding=encoding)
        return rlds, store(rlds.folder, folder, tfds=True)

    return build


def loaded(view):
    """Load shuffled windows, and return them by episode and step, with channels last."""
    found = {}
    for batch in Loader(view, 8, shuffle=True, drop_last=False):
        for at in np.flatnonzero(batch["__mask__"]):
            window = {key: _as_numpy(column, at) for key, column in batch.items()}
            place = int(window[EPISODE_ID]), int(window["__step__"])
            assert found.setdefault(place, window) is window, "a window came twice"
    return found


def _as_numpy(column, at):
    if not torch.is_tensor(column):
        return column[at]
    is_image = column.ndim > 3 and column.stride(-1) == column.shape[-3] == 3
    return (column.movedim(-3, -1) if is_image else column)[at].numpy()


def assert_windows(view, expected, levels=0):
    """Hold a view to windows by episode and step. Its cameras may be off by so many levels."""
    found = loaded(view)
    assert found.keys() == expected.keys() and expected
    for place, window in expected.items():
        for key, theirs in window.items():
            ours, where = found[place][key], f"{key} at {place}"
            if levels and key in (IMAGE, WRIST):
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), where
                assert np.abs(ours.astype(int) - theirs).max() <= levels, where
            elif isinstance(ours, np.ndarray):
                is_python = isinstance(theirs, int | float) and not isinstance(theirs, bool)
                assert_same(ours, np.asarray(theirs, ours.dtype if is_python else None), where)
            else:
                assert_same(ours, theirs, where)


def slices_of(episodes, offsets, edge, stride=1):
    windows = cut_by_hand(episodes, offsets, edge, stride)
    return {(episodes[one.pop("__record__")][EPISODE_ID], one["__step__"]): one for one in windows}


@every_encoding
@every_storage
@every_edge
def test_windows_are_slices_of_the_episodes_that_tfds_reads(built, encoding, storage, edge, stride):
    rlds, datasets = built(encoding)
    episodes = rlds.episodes
    assert [len(one[ACTION]) for one in episodes] == list(LENGTHS[encoding])
    if encoding == "jpeg":  # TFDS decodes by a rougher transform, so take its files
        episodes = [
            one | {name: np.stack([*map(pillow_pixels, one[name])]) for name in rlds.cameras}
            for one in rlds.encoded
        ]
    view = datasets[storage].windows(OFFSETS, edge, stride)
    assert_windows(view, slices_of(episodes, OFFSETS, edge, stride))


def gathered(rlds, encoding, edge, stride):
    """Cut windows in tf.data, as robot learners do: by a gather on each whole episode."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    accurate = partial(tf.io.decode_jpeg, dct_method="INTEGER_ACCURATE")
    decode = accurate if encoding == "jpeg" else tf.io.decode_png

    def cut(id, steps):
        length = tf.shape(steps["action"])[0]
        starts = tf.range(0, length, stride)
        windows, is_whole = {"__step__": tf.cast(starts, tf.int64)}, starts >= 0
        for name, offsets in OFFSETS.items():
            values = steps
            for part in name.split("/")[1:]:
                values = values[part]
            if name in rlds.cameras:
                values = tf.map_fn(decode, values, fn_output_signature=tf.uint8)
            places = starts[:, None] + np.ravel(offsets).astype("int32")
            valid = (places >= 0) & (places < length)
            is_whole &= tf.reduce_all(valid, 1)
            if edge == "zero":
                values = tf.concat([values, tf.zeros_like(values[:1])], 0)
            beyond = length if edge == "zero" else tf.clip_by_value(places, 0, length - 1)
            values = tf.gather(values, tf.where(valid, places, beyond))
            has_axis = np.ndim(offsets)
            windows |= {name: values, f"{name}.valid": valid} if has_axis else {name: values[:, 0]}
        rows = tf.data.Dataset.from_tensor_slices(
            (tf.fill(tf.shape(starts), id), windows, is_whole)
        )
        return rows.filter(lambda *row: row[2]) if edge == "drop" else rows

    def windows_of(episode):
        whole = episode["steps"].batch(1000)
        return whole.flat_map(lambda steps: cut(episode["episode_metadata"]["episode_id"], steps))

    skipped = {name.rpartition("/")[2]: tfds.decode.SkipDecoding() for name in rlds.cameras}
    episodes = rlds.builder.as_dataset("train", decoders={"steps": {"observation": skipped}})
    return {
        (id, one["__step__"]): one | {INSTRUCTION: one[INSTRUCTION].decode()}
        for id, one, _ in episodes.flat_map(windows_of).as_numpy_iterator()
    }


@every_encoding
@every_edge
def test_windows_are_those_that_tf_data_gathers(built, encoding, edge, stride):
    rlds, datasets = built(encoding)
    expected = gathered(rlds, encoding, edge, stride)
    for ds in datasets.values():
        assert_windows(ds.windows(OFFSETS, edge, stride), expected, levels=encoding == "jpeg")


@every_encoding
@every_storage
def test_a_folder_of_tfds_is_cut_without_a_warning(built, encoding, storage):
    assert not warnings_of(built(encoding)[1][storage].windows, OFFSETS)


def rare_step(rng, at):
    return {
        "joints": rng.random(3),
        "time": rng.random(),
        "contacts": rng.random(4) < 0.5,
        "half": rng.random(2).astype(np.float16),
        "counter": rng.integers(0, 256, 2, np.uint8),
        "raw": rng.random((2, 3)),
        "zipped": rng.random((3, 2), np.float32),
        "zipped_mask": rng.random((2, 2)) < 0.5,
        "depth": rng.random((6, 5, 1), np.float32),
        "depth_mm": rng.integers(0, 2**16, (6, 5, 1), np.uint16),
        "touched": rng.integers(1, 99, (at + 1) % 3),
        "objects": [f"cup {one}" for one in range(at % 3)],
        "fingers": rng.random((1 + at % 2, 3), np.float32),
    }


#: The features whose steps are images or differ in length, and so come as a list.
LISTS = {"depth_mm", "touched", "objects", "fingers"}
RARE = [f"steps/{name}" for name in rare_step(np.random.default_rng(0), 0)]


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    """Episodes with the rarer features of public sets, as TFDS reads them, and their datasets."""
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    kinds, folder = tfds.features, tmp_path_factory.mktemp("rare")

    def tensor(shape, dtype, **options):
        return kinds.Tensor(shape=shape, dtype=dtype, **options)

    step = {
        "joints": tensor((3,), np.float64),
        "time": kinds.Scalar(np.float64),
        "contacts": tensor((4,), np.bool_),
        "half": tensor((2,), np.float16),
        "counter": tensor((2,), np.uint8),
        "raw": tensor((2, 3), np.float64, encoding="bytes"),
        "zipped": tensor((3, 2), np.float32, encoding="zlib"),
        "zipped_mask": tensor((2, 2), np.bool_, encoding="zlib"),
        "depth": kinds.Image(shape=(6, 5, 1), dtype=np.float32),
        "depth_mm": kinds.Image(shape=(6, 5, 1), dtype=np.uint16, encoding_format="png"),
        "touched": kinds.Sequence(np.int64),
        "objects": kinds.Sequence(kinds.Text()),
        "fingers": kinds.Sequence(tensor((3,), np.float32)),
    }
    metadata = {"episode_id": kinds.Scalar(np.int32)}
    features = kinds.FeaturesDict({"steps": kinds.Dataset(step), "episode_metadata": metadata})

    def written(id, length):
        rng = np.random.default_rng(id)
        steps = [rare_step(rng, at) for at in range(length)]
        return {"steps": steps, "episode_metadata": {"episode_id": id}}

    builder = built_by_tfds(folder, features, map(written, range(4), (6, 1, 19, 3)))
    episodes = []
    for episode in builder.as_dataset("train"):
        steps = list(episode["steps"].as_numpy_iterator())
        own = {name: [one[name] for one in steps] for name in step}
        own["objects"] = [[text.decode() for text in one] for one in own["objects"]]
        own |= {name: np.stack(own[name]) for name in step.keys() - LISTS}
        own["time"] = own["time"].astype(np.float32)  # as it is stored, and as plain floats stay
        own = {f"steps/{name}": values for name, values in own.items()}
        episodes.append(own | {EPISODE_ID: int(episode["episode_metadata"]["episode_id"])})
    return episodes, store(builder.data_dir, folder, tfds=True)


@every_storage
@pytest.mark.parametrize("name", RARE)
def test_a_rarer_feature_has_the_values_and_the_type_that_tfds_gives(rare, storage, name):
    episodes, datasets = rare
    for offsets, edge in [(1, "repeat"), ([-1, 0, 2], "zero")]:
        view = datasets[storage].windows({name: offsets}, edge)
        expected = slices_of(episodes, {name: offsets}, edge)
        (batch,) = Loader(view, len(view), transform=lambda sample: {"whole": sample})
        found = {(one[EPISODE_ID], one["__step__"]): one[name] for one in batch["whole"]}
        assert found.keys() == expected.keys()
        for place, window in expected.items():
            assert_same(found[place], window[name], f"{offsets} at {place}")


CAMERA = "steps/observation/image_0"
OF_BRIDGE = {CAMERA: [-1, 0], ACTION: range(4), INSTRUCTION: 0}


@pytest.fixture(scope="module")
def bridge(corpus):
    """A file of the Bridge dataset, which has no description, and its episodes."""
    import tensorflow as tf

    (path,) = corpus["rlds-bridge"]["folder"].iterdir()
    episodes = []
    for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
        features = tf.train.Example.FromString(record).features.feature
        episodes.append(
            {
                ACTION: np.float32(features[ACTION].float_list.value).reshape(-1, 7),
                INSTRUCTION: [one.decode() for one in features[INSTRUCTION].bytes_list.value],
                CAMERA: np.stack([*map(pillow_pixels, features[CAMERA].bytes_list.value)]),
            }
        )
    return path, episodes


def test_the_bridge_datasets_windows_are_slices_of_its_records(bridge, tmp_path):
    path, episodes = bridge
    expected = cut_by_hand(episodes, OF_BRIDGE)
    assert len(expected) == 250
    for ds in store(path, tmp_path, features={ACTION: "float32[-1,7]"}).values():
        (batch,) = Loader(in_source_order(ds).windows(OF_BRIDGE), 250)
        for at, window in enumerate(expected):
            assert batch["__step__"][at] == window["__step__"]
            for key in [*OF_BRIDGE, f"{ACTION}.valid", f"{CAMERA}.valid"]:
                assert_same(_as_numpy(batch[key], at), window[key], f"{key} of window {at}")


def test_flat_actions_are_an_error_that_names_their_flag(bridge, tmp_path):
    ds = indexed(bridge[0], tmp_path / "index", decode=True, folds=1)
    with pytest.raises(TarfoldError, match=r"--feature 'steps/action=float32\[-1,7\]'"):
        ds.windows(OF_BRIDGE)
