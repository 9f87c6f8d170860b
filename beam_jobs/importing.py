"""Importing Beam quietly, and where the process is tarfold's own, quickly."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

#: Beam imports its connectors if they are installed, and does without otherwise.
_UNUSED = (
    "google.cloud",
    "googleapiclient",
    "apitools",
    "boto3",
    "azure",
    "hdfs",
    "pymongo",
    "bson",
)


def skip_beams_extras() -> None:
    """Saves seconds, but Beam lacks them for good. So it is for the local command alone."""
    if "apache_beam" not in sys.modules:
        for name in _UNUSED:
            sys.modules.setdefault(name, None)  # type: ignore[arg-type]


@contextmanager
def quiet_beam() -> Iterator[None]:
    """Import Beam without its remarks on unused parts, and leave the root logger as it was."""

    def not_from_beam(record: logging.LogRecord) -> bool:
        return "apache_beam" not in record.pathname

    root, beam = logging.getLogger(), logging.getLogger("apache_beam")
    handlers, root_level, beam_level = list(root.handlers), root.level, beam.level
    root.addFilter(not_from_beam)
    beam.setLevel(logging.ERROR)
    try:
        from apache_beam.utils import interactive_utils

        # In a notebook, Beam would load its interactive tools, which fail beside pandas 3.
        with patch.object(interactive_utils, "is_in_ipython", return_value=False):
            yield
    finally:
        root.removeFilter(not_from_beam)
        root.handlers[:] = handlers
        root.setLevel(root_level)
        beam.setLevel(beam_level)
