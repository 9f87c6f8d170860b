"""`tarfold verify`."""

import argparse

from tarfold.cli.progress import ConsoleProgress
from tarfold.cli.text import counted, printable
from tarfold.shards.errors import DataError
from tarfold.shards.manifest import read_manifest
from tarfold.shards.places import open_store
from tarfold.shards.sizes import size_text
from tarfold.shards.verify import find_problems


def run(args: argparse.Namespace) -> None:
    store = open_store(args.dataset)
    manifest = read_manifest(store)
    size = sum(shard.tar.size + shard.index.size for shard in manifest.shards)
    with ConsoleProgress() as progress:
        progress.begin("verify", size, "B")
        problems = list(find_problems(store, manifest, progress.advance))
    for problem in problems:
        print(printable(problem))
    shards = counted(len(manifest.shards), "shard")
    if problems:
        raise DataError(
            f"{args.dataset} has {counted(len(problems), 'problem')} in its {shards}",
            fix="copy those files again, or convert the data again with --overwrite",
        )
    samples = counted(manifest.samples, "sample")
    print(f"{printable(args.dataset)} is whole: {samples} in {shards} ({size_text(size)})")
