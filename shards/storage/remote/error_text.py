"""Telling obstore's errors apart by their text.

It raises one class for nearly all that can go wrong, and says the rest in the words of the Rust
crates below it: see https://developmentseed.org/obstore/latest/api/exceptions/.
"""

import re

from tarfold.shards.storage.remote.faults import NO_RANGES, Fault

_STATUS = re.compile(r"status code: (\d{3})")
_STATUS_OF = {"FileNotFoundError": 404, "PreconditionError": 412}
_BROKEN = re.compile(r"HTTP error|HttpError|error decoding response body|Got invalid list response")


def fault_of(error: Exception) -> Fault:
    """Say what a request's exception means."""
    if isinstance(error, Fault):
        return error
    text = str(error)
    found = _STATUS.search(text)
    status = int(found[1]) if found else _STATUS_OF.get(type(error).__name__)
    if status:
        return Fault(f"HTTP {status}", 401 if "ExpiredToken" in text else status)
    if "Range request not supported" in text:
        return Fault(NO_RANGES)
    if not _BROKEN.search(text):
        return Fault(text.partition("\n")[0])
    if "kind: Connect" in text:
        return Fault("no connection to the server", is_broken=True)
    stalled = "TimedOut" in text or "kind: Timeout" in text
    return Fault(f"the connection {'stalled' if stalled else 'broke'}", is_broken=True)
