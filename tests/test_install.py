"""Installing from source, outside the checkout: with all of the core, some of it, or none."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import encode, pixels, run_python, tree, write_records

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
#: Or Python would find the checkout's modules where the installed package lacks one.
INSTALLED = """
    sys.meta_path[:] = [one for one in sys.meta_path if "editable" not in repr(one).lower()]
    from tarfold import core
    from tarfold.cli.main import main
    assert "/site/" in core.__file__
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A source package, which must hold every file that the build needs."""
    folder = tmp_path_factory.mktemp("source")
    unwanted = shutil.ignore_patterns(".*", "build", "tests", "*.so", "*.egg-info", "__pycache__")
    project = shutil.copytree(ROOT, folder / "project", ignore=unwanted)
    run_python("from setuptools.build_meta import build_sdist; build_sdist('..')", cwd=project)
    return next(folder.glob("*.tar.gz"))


def pip(*words, **env):
    command = [sys.executable, "-m", "pip", *map(str, words), "--no-index", "--no-deps"]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


def install(source, folder, **env):
    """Build a wheel and install it. Returns a function that runs programs with it."""
    done = pip("wheel", "--no-build-isolation", "--no-cache-dir", "-w", folder, source, **env)
    assert done.returncode == 0, done.stdout + done.stderr
    return install_wheel(folder)


def install_wheel(folder):
    pip("install", "--target", folder / "site", *folder.glob("*.whl")).check_returncode()
    options = {"env": {"PYTHONPATH": str(folder / "site")}, "cwd": folder}
    return lambda code, *args, **more: run_python(INSTALLED + code, *args, **options, **more)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The folder of the wheel that `with_core` builds."""
    return tmp_path_factory.mktemp("native")


@pytest.fixture(scope="module")
def with_core(native, source, built):
    return install(source, built)


@pytest.fixture(scope="module")
def without_core(source, tmp_path_factory):
    return install(source, tmp_path_factory.mktemp("plain"), CC="false", TARFOLD_REQUIRE_CORE="0")


LOAD = """
    import hashlib, logging
    from tarfold.loader import Dataset, Loader

    logging.basicConfig(stream=sys.stdout)
    main(["convert", sys.argv[1], "-o", sys.argv[2], "--label", "label"])
    for _ in range(2):
        batches = list(Loader(Dataset(sys.argv[2]), 8, shuffle=True))
    print(hashlib.sha1(b"".join(one["image"].numpy().tobytes() for one in batches)).hexdigest())
    main(["--version"])
"""


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    records = [{"image": encode(pixels(seed=n), "JPEG"), "label": n % 2} for n in range(40)]
    return write_records(tmp_path_factory.mktemp("photos") / "in", records)


@pytest.fixture(scope="module")
def usual(with_core, photos):
    """What the whole core says as it loads the photos, and the files that it converts them to."""
    return with_core(LOAD, photos, photos.with_name("out")), tree(photos.with_name("out"))


def test_without_a_compiler_all_is_the_same_and_the_user_is_told(
    usual, without_core, photos, tmp_path
):
    (fast, files), slow = usual, without_core(LOAD, photos, tmp_path / "out")
    assert fast.splitlines()[-1].startswith("tarfold 0.3.0, with the native core (")
    assert "loading with" not in fast
    assert slow.count("loading with plain Python") == 1
    assert "was not built. To get it, install a C compiler" in slow.splitlines()[-1]
    assert fast.splitlines()[-2] == slow.splitlines()[-2]
    assert tree(tmp_path / "out") == files


def test_without_libjpegs_headers_only_the_decoder_is_missing(usual, source, photos, tmp_path):
    (tmp_path / "jpeglib.h").write_text("#error absent")
    run = install(source, tmp_path, CFLAGS=f"-I{tmp_path}", TARFOLD_REQUIRE_CORE="0")
    (fast, files), said = usual, run(LOAD, photos, tmp_path / "out")
    assert said.count("loading with the native core (") == 1
    assert "for all but decoding JPEGs" in said.splitlines()[-1]
    assert "decoder was not built. To get it, install libjpeg-turbo" in said.splitlines()[-1]
    assert said.splitlines()[-2] == fast.splitlines()[-2]
    assert tree(tmp_path / "out") == files


def test_a_repaired_wheel_loads_photos_where_the_system_has_no_libjpeg(
    usual, with_core, built, photos, tmp_path
):
    pytest.importorskip("auditwheel")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # with patchelf
    repair = [sys.executable, "-m", "auditwheel", "repair", "-w", tmp_path, *built.glob("*.whl")]
    subprocess.run(repair, check=True, capture_output=True, env=os.environ | {"PATH": path})
    assert "-cp311-abi3-manylinux" in next(tmp_path.glob("*.whl")).name
    needs = subprocess.check_output(["ldd", *built.glob("site/*/core/_jpeg.*.so")], text=True)
    hidden = without_file(re.findall(r"libjpeg\S* => (\S+)", needs)[0])
    said = install_wheel(tmp_path)(LOAD, photos, tmp_path / "out", before=hidden)
    assert "loading with" not in said
    assert said.splitlines()[-2:] == usual[0].splitlines()[-2:]
    unrepaired = with_core('    main(["--version"])', before=hidden)
    assert "for all but decoding JPEGs" in unrepaired and "cannot be loaded (" in unrepaired


def without_file(path):
    """Return the start of a command for which a file is empty."""
    hide = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    hide += ['mount --bind /dev/null "$0" && exec "$@"', path]
    if not shutil.which("unshare") or subprocess.run([*hide, "true"]).returncode:
        pytest.skip("this system lets no process hide a file from itself")
    return hide


def test_free_threaded_python_gets_a_wheel_of_its_own_without_the_core(source, tmp_path):
    shutil.unpack_archive(source, tmp_path)
    code = """
        import sysconfig
        from setuptools.build_meta import build_wheel

        sysconfig.get_config_vars()["Py_GIL_DISABLED"] = 1
        build_wheel("..")
    """
    run_python(code, cwd=next(tmp_path.iterdir()), env={"TARFOLD_REQUIRE_CORE": "0"})
    [wheel] = tmp_path.glob("*.whl")
    assert "abi3" not in wheel.name and "none-any" not in wheel.name
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".so")]


def test_free_threaded_python_does_not_load_the_core_that_another_has_built():
    code = """
        sys.abiflags = "t"
        from tarfold import core
        print("tarfold.core._native" in sys.modules, core.describe())
    """
    said = run_python(code)
    assert said.startswith("False plain Python") and "cannot run on free-threaded Python" in said


def test_the_core_can_be_required(source, tmp_path):
    options = ["--no-build-isolation", "--no-cache-dir", "-w", tmp_path]
    done = pip("wheel", *options, source, CC="false", TARFOLD_REQUIRE_CORE="1")
    assert "building 'tarfold.core._native'" in done.stdout + done.stderr
    assert done.returncode != 0


TRAIN = """
    import torch
    from tarfold.loader import Dataset, Loader, RandomCrop
    from tarfold.loader.decode import pixels
    from tarfold.loader.xla import DeviceLoader

    source, out, label, feature = sys.argv[1:]
    assert main(["convert", source, "-o", out, "--label", label]) == 0
    pixels._turbo_jpeg = pixels._bilinear = None  # so the core must do their work
    ds = Dataset(out)
    crop = RandomCrop(scale=(0.6, 1))
    loader = DeviceLoader(Loader(ds, min(len(ds), 32), True, image_size=(24, 24), crop=crop))
    torch.manual_seed(0)
    layers = torch.nn.AvgPool2d(6), torch.nn.Flatten(), torch.nn.Linear(48, len(ds.classes))
    model = torch.nn.Sequential(*layers).to(loader.device)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    while len(losses) < 100:
        for batch in loader:
            optimizer.zero_grad()
            scores = model(batch[feature] / 64 - 2)
            (loss := torch.nn.functional.cross_entropy(scores, batch["__label__"])).backward()
            optimizer.step()
            losses.append(loss.detach())
    print(sum(map(float, losses[-10:])) / sum(map(float, losses[:10])))
"""


@pytest.mark.parametrize(
    ("name", "feature"), [("tfx-cifar10", "image"), ("tfx-flowers", "image_raw")]
)
def test_real_photos_train_on_random_crops_from_the_wheel(
    corpus, with_core, tmp_path, name, feature
):
    case = corpus[name]
    said = with_core(TRAIN, case["folder"], tmp_path / "out", case["label"], feature)
    assert float(said.splitlines()[-1]) < 0.9


@pytest.mark.parametrize("other", ["tensorflow", "torchvision"])
def test_the_core_keeps_its_own_libjpeg_beside_a_library_that_has_one(native, tmp_path, other):
    (tmp_path / "photo").write_bytes(encode(pixels(), "JPEG"))
    code = f"""
        import {other}
        import numpy as np
        from PIL import Image
        from tarfold.core import native
        from tarfold.shards.reading.members import MEMBER

        data, out = open(sys.argv[1], "rb").read(), np.empty((32, 32, 3), np.uint8)
        table = np.array([(0, 0, len(data), 0, len(data), 0, native.crc32c(data))], MEMBER)
        cut = np.array([32, 32, 1, 0, 0, 32, 32, 0])
        assert native.decode_jpegs(None, [(data, 0)], table, cut, b"", [out]) == []
        assert (out == Image.open(sys.argv[1])).all()
    """
    run_python(code, tmp_path / "photo")
