"""What a failed request means: whether to try again, how long to wait, and what to tell the user.

The rules are those of Google Cloud Storage's "Retry strategy": retry 408, 429, 5xx, timeouts and
broken connections, with exponential backoff and jitter, up to a deadline.
"""

import random
import re
import threading
from dataclasses import dataclass
from time import monotonic

from tarfold.shards.errors import StorageError
from tarfold.shards.storage.store import MissingFileError, UnreachableError

FIRST_WAIT, LONGEST_WAIT = 1.0, 32.0
#: Seconds of trying without progress, after which a request has failed.
DEADLINE = 180.0
#: A host that has never answered is more likely misspelt, or the machine offline, than down.
_TRIES_UNANSWERED = 3

NO_RANGES = "Range request not supported"
_KAGGLE = re.compile(r"gs://kds-[0-9a-f]+(/|$)")

_thread = threading.local()
# Not the module's own generator, whose numbers belong to the user's seeded program.
_jitter = random.SystemRandom()


@dataclass
class Fault(Exception):
    """The reason why one try of a request failed."""

    reason: str
    status: int | None = None
    #: Whether the connection broke, timed out or could not be made.
    is_broken: bool = False

    @property
    def is_transient(self) -> bool:
        return self.is_broken or self.status in (408, 429) or (self.status or 0) >= 500

    def error(self, action: str, url: str, identity: str, tries: int) -> StorageError:
        """Make the error for the user. `identity` says whose credentials were sent."""
        what = f"cannot {action} {url}: {self.reason}"
        if self.status == 404:
            fix = expiry_advice(url) or "check the bucket's name and the path"
            return MissingFileError(f"{url} does not exist", fix=fix)
        if self.status in (401, 403):
            fix = expiry_advice(url) or _ACCESS.get(url[:2], "check that the URL is public")
            return StorageError(f"{what}, access denied", found=identity, fix=fix)
        if self.status == 412:
            return StorageError(
                f"{url} was replaced while it was being read", fix="run the command again"
            )
        if self.is_transient:
            fix = "check the network (on Kaggle, turn Internet on), and try again later"
            return UnreachableError(f"{what}, in {tries} tries", fix=fix)
        if self.reason == NO_RANGES:
            return StorageError(what, fix="a server that answers range requests")
        return StorageError(what, fix="check the URL, the region and storage_options")


_ACCESS = {
    "gs": "check the bucket's name; run `gcloud auth application-default login` or set "
    "GOOGLE_APPLICATION_CREDENTIALS; give that account, and the VM's scopes, access to the bucket",
    "s3": "check the bucket's name; set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION",
}


def expiry_advice(url: str) -> str:
    """Advise on a path of Kaggle's that has gone. Returns "" for any other."""
    advice = "a new path from KaggleDatasets().get_gcs_path(): Kaggle's expire within days"
    return advice if _KAGGLE.match(url) else ""


def give_up_on(event: threading.Event) -> None:
    """Make this thread's requests stop retrying once `event` is set."""
    _thread.unwanted = event


class Backoff:
    """Waits longer before each new try of one request."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.tries = 0

    def wait(self, has_answered: bool) -> bool:
        """Sleep before the next try. False if there is to be none."""
        if not self.tries:
            self._deadline = monotonic() + DEADLINE
        self.tries += 1
        seconds = min(FIRST_WAIT * 2 ** min(self.tries - 1, 30), LONGEST_WAIT)
        seconds *= _jitter.uniform(0.1, 1)
        if monotonic() + seconds > self._deadline:
            return False
        if not has_answered and self.tries >= _TRIES_UNANSWERED:
            return False
        return not getattr(_thread, "unwanted", threading.Event()).wait(seconds)
