"""The files that follow from others. `make generated` runs this module to write them anew."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tarfold.convert.options import declared

ROOT = Path(__file__).parent.parent
MESSAGES = ROOT / "convert/sources/tfrecord/messages.binpb"
REFERENCE = ROOT / "docs/reference.md"


def compiled_messages():
    with tempfile.NamedTemporaryFile() as out:
        command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "-o", out.name]
        subprocess.run([*command, "messages.proto"], cwd=MESSAGES.parent, check=True)
        return out.read()


def reference():
    options = declared().values()
    rows = "".join(f"| `{one.usage}` | `{one.keyword}` | {one.help} |\n" for one in options)
    rows = rows.replace("__label__", "`__label__`")
    table = re.compile(r"(?<=\| In Python \| Meaning \|\n\|---\|---\|---\|\n)(\|.*\n)+")
    text, count = table.subn(lambda _: rows, REFERENCE.read_text())
    assert count == 1
    return text.encode()


GENERATED = {MESSAGES: compiled_messages, REFERENCE: reference}


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.name)
def test_a_generated_file_is_up_to_date(path):
    assert path.read_bytes() == GENERATED[path](), "run `make generated`"


if __name__ == "__main__":
    for path, make in GENERATED.items():
        path.write_bytes(make())
