"""`tarfold convert` and `tarfold reshard`."""

import argparse
import atexit
import gc

from tarfold.shards.errors import needs_extra

with needs_extra("convert"):
    from tarfold.beam_jobs.importing import skip_beams_extras
    from tarfold.beam_jobs.job import run_conversion
    from tarfold.cli.main import feature_options
    from tarfold.cli.progress import ConsoleProgress
    from tarfold.cli.summary import summary


def run(args: argparse.Namespace) -> None:
    kinds = (flag.rpartition("=") for flag in args.label_kind or ())
    given = vars(args) | {
        "features": feature_options(args.feature),
        "label_kind": {name or None: kind for name, _, kind in kinds},
    }
    if args.runner is None:
        skip_beams_extras()
    atexit.register(gc.freeze)  # collecting Beam's modules would delay the exit
    with ConsoleProgress() as progress:
        manifest = run_conversion(args.command, args.sources, args.output, given, progress)
    print(summary(manifest, args.output) if manifest else "The job was built, and not run.")
