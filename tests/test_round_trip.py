"""Any records that TensorFlow writes come back unchanged."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tarfold.convert import read_tfrecords
from tarfold.loader import Dataset, Loader

from support import (
    Steps,
    assert_same,
    convert_quietly,
    in_source_order,
    own_features,
    run_python,
    write_records,
)
from support.reference import flat_sample, read_with_tensorflow

pytestmark = pytest.mark.slow

VALUES = {
    "int64_list": st.integers(-(2**63), 2**63 - 1) | st.integers(-3, 3),
    "float_list": st.floats(width=32),
    "bytes_list": st.binary(max_size=6) | st.binary(min_size=600, max_size=700),
    "text": st.text(max_size=6).map(str.encode) | st.just(b"word " * 200),
}
NAMES = st.text(max_size=8) | st.sampled_from(
    [
        "a",
        "A",
        "a.length",
        "a.present",
        "a/b",
        "a_b",
        "json",
        "__key__",
        "label",
        "#",
        "é",
        "n" * 150,
    ]
)
LENGTHS = st.sampled_from([(1, 1), (0, 1), (0, 4), (3, 3), (17, 17), (0, 20)])


@st.composite
def messages(draw):
    names = draw(st.lists(NAMES, min_size=1, max_size=5, unique=True))
    records = [tf.train.SequenceExample() for _ in range(draw(st.integers(1, 6)))]
    for name in names:
        kind, (least, most) = draw(st.sampled_from(list(VALUES))), draw(LENGTHS)
        is_list, optional = draw(st.booleans()), draw(st.booleans())
        for record in records:
            way = draw(st.sampled_from(["value", "no key", "no kind"])) if optional else "value"
            if way == "no key" or (way == "no kind" and is_list):
                continue
            if is_list:
                steps = record.feature_lists.feature_list[name].feature
                features = [steps.add() for _ in range(draw(st.integers(0, 3)))]
            else:
                features = [record.context.feature[name]]
            for feature in features if way == "value" else ():
                holder = getattr(feature, "bytes_list" if kind == "text" else kind)
                holder.SetInParent()
                pool = draw(st.lists(VALUES[kind], min_size=1, max_size=3))
                holder.value.extend((pool * most)[: draw(st.integers(least, most))])
    for number, record in enumerate(records):
        record.context.feature["the record's number"].int64_list.value.append(number)
    return records


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=80)
@given(messages(), st.sampled_from(["", "GZIP", "ZLIB"]), st.integers(1, 3))
def test_arbitrary_records_written_by_tensorflow_come_back_unchanged(records, compression, folds):
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "in"), Path(folder, "out")
        with tf.io.TFRecordWriter(str(source), compression) as writer:
            for record in records:
                writer.write(record.SerializeToString())
        convert_quietly(source, out, folds=folds, shard_size="8kB")
        ds = in_source_order(Dataset(out))
        expected = list(read_with_tensorflow(source, compression or "none"))
        assert_same([flat_sample(sample, ds.features) for sample in ds], expected)
        assert_same(list(read_tfrecords(source)), [own_features(sample) for sample in ds])

        # Whole batches are gathered by other code than a transform's samples are stacked.
        gathered = list(Loader(ds, 4, threads=0))
        assert_same(list(Loader(ds, 4, transform=dict, threads=0)), gathered)
        for at, sample in enumerate(ds):
            for name, feature in ds.features.items():
                check_batch_entry(gathered[at // 4], at % 4, feature, sample.get(name), ds.features)


def check_batch_entry(batch, row, feature, value, names):
    def beside(suffix):
        key = f"{feature.name}.{suffix}"
        return batch[key + "_" * (key in names)][row]

    if not feature.present:
        assert feature.name not in batch
        return
    entry = batch[feature.name][row]
    if feature.optional:
        assert bool(beside("present")) == (value is not None)
    if feature.content != "number":
        assert entry == value
        return
    expected = np.zeros(entry.shape, feature.dtype)
    if feature.steps is not None and not feature.single:
        for number, step in enumerate(value or ()):
            expected[number, : len(step)] = step
            if feature.length[0] != feature.length[1]:
                assert beside("step_length")[number] == len(step)
    elif value is not None:
        expected[(slice(len(value)),) if expected.ndim else ()] = value
    assert_same(entry.numpy(), expected)
    if any(least != most for least, most in feature.list_axes):
        assert beside("length") == (0 if value is None else len(value))


def test_records_convert_and_load_where_tensorflow_is_not_installed(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "in")) as writer:
        for n in range(100):
            example = tf.train.Example()
            example.features.feature["raw"].bytes_list.value.append(bytes([255, n, 0]))
            example.features.feature["n"].int64_list.value.append(n - 2**40)
            example.features.feature["half"].float_list.value.append(n / 2)
            writer.write(example.SerializeToString())
    output = run_python(
        """
        from tarfold.beam_jobs import convert
        from tarfold.loader import Dataset, Loader

        convert(sys.argv[1] + "/in", sys.argv[1] + "/out")
        batch = next(iter(Loader(Dataset(sys.argv[1] + "/out"), 100)))
        print(sorted(zip(batch["n"].tolist(), batch["raw"], batch["half"].tolist())))
        """,
        tmp_path,
        without=["tensorflow"],
    )
    assert output.strip() == str([(n - 2**40, bytes([255, n, 0]), n / 2) for n in range(100)])


def test_the_records_of_the_other_tests_are_what_tensorflow_would_write(tmp_path):
    record = {"i": [1, -2], "f": 0.5, "t": "é", "s": Steps([[1], [2, 3]])}
    [read] = read_with_tensorflow(write_records(tmp_path / "in", [record]))
    wanted = {"i": np.array([1, -2]), "f": np.float32([0.5]), "t": ["é".encode()]}
    assert_same(read, wanted | {"s": [np.array([1]), np.array([2, 3])]})


DTYPES = """float16 bfloat16 float32 float64 complex64 complex128 bool int8 int16 int32 int64 uint8
uint16 uint32 uint64""".split()  # noqa: SIM905


@pytest.mark.parametrize("dtype", DTYPES)
def test_serialized_tensors_of_every_type_become_arrays(make, dtype):
    values = np.array([[0, 1, 100.5], [-3, 7, 7]])
    values = values if "int" not in dtype else values.astype(np.int64).astype(dtype)
    tensor = tf.cast(values, dtype)
    expected = tensor.numpy().astype(np.float32) if dtype == "bfloat16" else tensor.numpy()
    one = tensor.numpy()[0, 2]
    record = {
        "content": tf.io.serialize_tensor(tensor).numpy(),
        "scalar": tf.make_tensor_proto(one, tensor.dtype).SerializeToString(),
        "repeated": tf.make_tensor_proto(one, tensor.dtype, [2, 20]).SerializeToString(),
        "empty": tf.io.serialize_tensor(tensor[:0]).numpy(),
        "list": [tf.io.serialize_tensor(row).numpy() for row in tensor],
    }
    ds = make([record])
    wanted = {
        "content": expected,
        "scalar": expected[0, 2, ...],
        "repeated": np.full((2, 20), expected[0, 2]),
        "empty": expected[:0],
        "list": expected,
    }
    assert_same(own_features(ds[0]), wanted)
    [batch] = Loader(ds, 1)
    assert_same({name: batch[name][0].numpy() for name in wanted}, wanted)


def test_tensors_of_varying_shape_are_padded_with_their_shapes_beside_them(make):
    arrays = [np.ones((2, 3), np.int16), np.full((1, 5), 2, np.int16)]
    ds = in_source_order(make([{"t": tf.io.serialize_tensor(one).numpy()} for one in arrays]))
    assert_same([sample["t"] for sample in ds], arrays)
    [batch] = Loader(ds, 2)
    assert batch["t"].tolist() == [[[1, 1, 1, 0, 0]] * 2, [[2] * 5, [0] * 5]]
    assert (batch["t.shape"].tolist(), batch["t.length"].tolist()) == ([[2, 3], [1, 5]], [2, 1])


def test_tensors_that_cannot_share_a_batch_stay_bytes_with_a_warning(tmp_path):
    items = [tf.io.serialize_tensor(one).numpy() for one in ([1.0], [1])]
    source = write_records(tmp_path / "in", [{"t": item} for item in items])
    with pytest.warns(UserWarning, match="float32 tensor in record 0.*int32 tensor in record 1"):
        assert [record["t"] for record in read_tfrecords(source)] == items


def test_a_tensor_of_strings_stays_bytes(make):
    data = tf.io.serialize_tensor(["a", "b"]).numpy()
    assert make([{"t": data}])[0]["t"] == data


def test_wav_samples_equal_tensorflows(make):
    sound = np.random.default_rng(0).uniform(-1, 1, (500, 2)).astype(np.float32)
    data = tf.audio.encode_wav(sound, 8000).numpy()
    assert_same(make([{"sound": data}])[0]["sound"], tf.audio.decode_wav(data).audio.numpy())


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_pngs_written_by_tensorflow_keep_every_bit(make, channels):
    image = np.random.default_rng(0).integers(0, 2**16, (9, 7, channels), np.uint16)
    ds = make([{"image": tf.io.encode_png(image).numpy()}])
    assert_same(ds[0]["image"], image)
    assert_same(next(iter(Loader(ds, 1)))["image"][0].numpy(), image.transpose(2, 0, 1))
