"""Real files of other projects, value for value against TensorFlow."""

from functools import cache

import numpy as np
import pytest
import tensorflow as tf
import torch

from tarfold.convert import read_tfrecords
from tarfold.loader import Dataset, Loader
from tarfold.shards import DataError

from support import (
    assert_same,
    convert_quietly,
    in_source_order,
    indexed,
    pillow_pixels,
    run_python,
)
from support.reference import flat_sample, read_with_tensorflow

pytestmark = pytest.mark.slow

READABLE = """a8a autodl-miniciao baskerville-zlib datumaro-detection deepconsensus deepconsensus-bq
detext gdmix lingvo-wmt ml4ir-ranking rlds-bridge spotify-iris spotify-tf-records tfrecorder-images
tfx-cifar10 tfx-flowers tfx-mnist-floats tfx-squad tfx-taxi-gzip tfx-taxi-sequence titanic
torchdata-example torchdata-sequence ydf-adult ydf-toy""".split()  # noqa: SIM905
REFUSED = {
    "tfx-stats-proto": "statistics",
    "lingvo-tfevents": "TensorBoard",
    "ranking-elwc": "ExampleListWithContext",
    "nucleus-variants": "Variant",
}


def converted(case, folder, **options):
    convert_quietly(case["folder"], folder, label=case["label"], id=case["id"], **options)
    return Dataset(folder)


@pytest.fixture(scope="module")
def folder_of(corpus, tmp_path_factory):
    """Converts each case once."""

    @cache
    def folder_of(name):
        converted(corpus[name], folder := tmp_path_factory.mktemp(name))
        return folder

    return folder_of


def test_every_tfrecord_case_is_covered(corpus):
    cases = {name: case["expect"] for name, case in corpus.items() if case["kind"] not in "tar csv"}
    assert cases == dict.fromkeys(READABLE, "read") | dict.fromkeys(REFUSED, "refuse")


@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize("name", READABLE)
def test_every_value_equals_tensorflows_in_shards_and_in_place(corpus, folder_of, name, tmp_path):
    case = corpus[name]
    expected = [
        record
        for file in sorted(case["files"], key=lambda file: file["name"])
        for record in read_with_tensorflow(case["folder"] / file["name"], file["compression"])
    ]
    ds = Dataset(folder_of(name))
    raw = in_source_order(Dataset(folder_of(name), decode=False))
    assert len(ds) == len(expected) == case["records"]
    assert ds.features.keys() == case["features"].keys()

    # A transform sees what ds[i] gives, and reads the large cases far sooner.
    loader = Loader(raw, 1024, transform=lambda sample: {"sample": sample})
    samples = [sample for batch in loader for sample in batch["sample"]][: len(ds)]
    records = read_tfrecords(case["folder"])
    for at, (sample, record, wanted) in enumerate(zip(samples, records, expected, strict=True)):
        assert_same(flat_sample(sample, ds.features), wanted, f"record {at}")
        assert_same(record, {name: sample[name] for name in ds.features if name in sample})
        if case["label"]:
            assert ds.classes[sample["__label__"]] == sample[case["label"]]
    for at in range(0, len(ds), max(len(ds) // 50, 1)):
        assert_same(raw[at], samples[at])

    batches = list(Loader(ds, 256, image_size=(24, 24)))
    assert sum(int(batch["__mask__"].sum()) for batch in batches) == len(ds)
    layouts = {
        tuple((key, v.shape, v.dtype) for key, v in batch.items() if isinstance(v, torch.Tensor))
        for batch in batches
    }
    assert len(layouts) == 1

    in_place = indexed(case["folder"], tmp_path, label=case["label"], id=case["id"])
    assert (in_place.features, in_place.classes) == (ds.features, ds.classes)
    assert in_place.table("__fold__") == raw.table("__fold__")
    loader = Loader(in_place, 1024, transform=lambda sample: {"sample": sample})
    found = [sample for batch in loader for sample in batch["sample"]][: len(ds)]
    for at, (ours, theirs) in enumerate(zip(found, samples, strict=True)):
        assert_same(ours, theirs | {"__index__": at})


@pytest.mark.parametrize(
    ("name", "feature"), [("tfx-cifar10", "image"), ("tfx-flowers", "image_raw")]
)
def test_pixels_equal_tensorflows_and_pillows(folder_of, name, feature):
    ds, raw = Dataset(folder_of(name)), Dataset(folder_of(name), decode=False)
    for at in range(len(ds)):
        data = raw[at][feature]
        assert_same(ds[at][feature], tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE").numpy())
        assert_same(ds[at][feature], pillow_pixels(data))


@pytest.mark.parametrize(("name", "guess"), REFUSED.items())
@pytest.mark.parametrize("skip_corrupt", [False, True])
def test_other_messages_are_refused_by_their_kind(corpus, name, guess, skip_corrupt, tmp_path):
    with pytest.raises(DataError, match=f"not an Example(.|\n)*{guess}"):
        converted(corpus[name], tmp_path / "out", skip_corrupt=skip_corrupt)
    assert not (tmp_path / "out").exists()


def test_a_model_learns_mnist_on_xla_without_tensorflow_or_beam(corpus, tmp_path):
    ds = converted(
        corpus["tfx-mnist-floats"], tmp_path, features={"image_floats": "float32[28,28]"}
    )
    assert (ds[0]["image_floats"].shape, ds[0]["image_floats"].dtype) == ((28, 28), np.float32)
    output = run_python(
        """
        import torch
        from tarfold.loader import Dataset, Loader
        from tarfold.loader.xla import DeviceLoader

        train, val = Dataset(sys.argv[1]).split(fold=0)
        loader = DeviceLoader(Loader(train, 32, shuffle=True))
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10)).to(loader.device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        for _ in range(8):
            for batch in loader:
                optimizer.zero_grad()
                scores = model(batch["image_floats"])
                torch.nn.functional.cross_entropy(scores, batch["__label__"]).backward()
                optimizer.step()
        right = 0
        for batch in DeviceLoader(Loader(val, 32)):
            guesses = model(batch["image_floats"]).argmax(1)
            right += int(((guesses == batch["__label__"]) & batch["__mask__"]).sum())
        assert not {"tensorflow", "apache_beam"} & set(sys.modules)
        print(right / len(val))
        """,
        tmp_path,
    )
    assert float(output) > 0.8
