"""All variants of the kernels give the same bytes."""

import os
import shutil
import subprocess
from pathlib import Path

import google_crc32c
import numpy as np
import pytest

from tarfold.core.checksum import crc32c, crc32c_each
from tarfold.loader.augment.plan import Interpolation
from tarfold.loader.decode.crops import DecodeRegion, Extent

from support.images import resize

HERE = Path(__file__).parent
SOURCE = HERE.parent.parent / "core/src"


def test_each_variants_checksum_is_googles_at_any_length_and_alignment(each_variant):
    data = np.random.default_rng(0).bytes(70_000)
    sizes = [*range(40), *range(760, 780), 1535, 1536, 1537, 66_000]
    for variant in each_variant():
        assert crc32c(b"123456789") == 0xE3069283, variant
        for size in sizes:
            part = memoryview(data)[size % 8 :][:size]
            assert crc32c(part, size) == google_crc32c.extend(size, bytes(part)), (variant, size)
        parts = [data[:size] for size in sizes]
        assert crc32c_each(parts) == list(map(google_crc32c.value, parts))


def test_each_variant_resizes_alike(each_variant):
    results = {}
    for variant in each_variant():
        rng, results[variant] = np.random.default_rng(0), []
        for _ in range(150):
            channels, (height, width, *size) = rng.integers(1, 5), rng.integers(1, 80, 4)
            image = rng.integers(0, 256, (height, width, channels), np.uint8)
            region = DecodeRegion.whole(Extent(height, width), 1)._replace(flip=rng.random() < 0.5)
            how = Interpolation(rng.integers(4))
            resize([image], [region], [out := np.empty((*size, channels), np.uint8)], how)
            results[variant].append(out.tobytes())
    assert all(own == results["portable"] for own in results.values())


def digests(compiler, runner, folder):
    if missing := [one for one in (compiler, *runner) if not shutil.which(one)]:
        pytest.skip(f"{missing[0]} is not installed")
    sources = [HERE / "digest_kernels.c", SOURCE / "resize.c", *SOURCE.glob("kernels/*.c")]
    sources += SOURCE.glob("ops/*.c")
    flags = ["-O2", "-static", "-ffp-contract=off", "-Werror", "-Wall", "-Wextra", "-Wconversion"]
    env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    subprocess.run([compiler, *flags, *sources, "-lm", "-o", folder / "run"], check=True, env=env)
    said = subprocess.check_output([*runner, folder / "run"], text=True, env=env)
    return dict(line.split(": ") for line in said.splitlines())


@pytest.mark.slow
def test_the_arm_variants_give_this_machines_bytes_in_an_emulator(tmp_path):
    arm = digests("aarch64-linux-gnu-gcc", ["qemu-aarch64"], tmp_path)
    assert list(arm) == ["portable", "NEON", "NEON and CRC"]
    assert len({*arm.values(), *digests("cc", [], tmp_path).values()}) == 1
