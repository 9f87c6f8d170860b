"""Progress on stderr."""

import sys
from functools import partial
from typing import Any

from tqdm import tqdm

from tarfold.cli.render.text import printable
from tarfold.shards.progress import Progress


def console_progress() -> Progress:
    """Make the progress of a command: a bar in a terminal, and lines in a log."""

    def say(start: str, message: str) -> None:
        tqdm.write(start + printable(message), file=sys.stderr)

    style: Any = "bar" if sys.stderr.isatty() else "log"
    return Progress(style, partial(say, ""), partial(say, "warning: "))
