"""`tarfold convert`."""

import argparse

from tarfold.shards.errors import needs_extra

with needs_extra("convert"):
    from tarfold.beam_jobs.job import run_conversion
    from tarfold.cli.main import feature_options
    from tarfold.cli.progress import ConsoleProgress
    from tarfold.cli.summary import summary
    from tarfold.convert.options import Options, parse_size
    from tarfold.convert.specs import parse_specs


def run(args: argparse.Namespace) -> None:
    options = Options(
        label=args.label,
        id=args.id,
        folds=args.folds,
        seed=args.seed,
        shard_size=parse_size(args.shard_size),
        specs=parse_specs(feature_options(args.feature)),
        skip_corrupt=args.skip_corrupt,
    )
    with ConsoleProgress() as progress:
        manifest = run_conversion(args.sources, args.output, options, args.overwrite, progress)
    print(summary(manifest, args.output))
