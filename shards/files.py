"""Writing a result to a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from tarfold.shards.errors import os_errors


@contextmanager
def replacing(path: str) -> Iterator[TextIO]:
    """A file that is there already stays as it is unless the new one is written whole."""
    target = os.path.realpath(os.path.expanduser(path))
    is_special = os.path.exists(target) and not os.path.isfile(target)  # such as /dev/stdout
    temporary = target if is_special else f"{target}.{os.getpid()}.tmp"
    with os_errors("write", path):
        try:
            with open(
                temporary, "w", encoding="utf-8", errors="backslashreplace", newline=""
            ) as file:
                yield file
            if not is_special:
                os.replace(temporary, target)
        finally:
            if not is_special:
                with suppress(OSError):
                    os.remove(temporary)
