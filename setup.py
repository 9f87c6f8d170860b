"""Lists the packages, and builds the native core. pyproject.toml has all else.

Where the build fails the install goes on, and tarfold runs in plain Python. With
TARFOLD_REQUIRE_CORE=1 it is an error.
"""

import os
from pathlib import Path

from setuptools import Extension, find_packages, setup

SOURCE = Path("core/src")
PARTS = ("core", "shards", "convert", "beam_jobs", "loader", "cli")

setup(
    packages=[f"tarfold.{name}" for name in find_packages(include=[f"{part}*" for part in PARTS])],
    ext_modules=[
        Extension(
            "tarfold.core._native",
            sources=sorted(map(str, SOURCE.rglob("*.c"))),
            depends=sorted(map(str, SOURCE.rglob("*.h"))),
            libraries=["jpeg", "m"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            # A fused multiply-add would round otherwise than Python does, and move a crop.
            extra_compile_args=["-std=gnu11", "-O3", "-ffp-contract=off", "-fvisibility=hidden"],
            py_limited_api=True,
            optional=os.environ.get("TARFOLD_REQUIRE_CORE") != "1",
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
