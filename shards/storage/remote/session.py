"""One process's connection to one bucket or web server: its client, credentials and retries."""

import json
import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

from tarfold.shards.errors import TarfoldError, UsageError
from tarfold.shards.storage.remote.anonymous import anonymous_gcs
from tarfold.shards.storage.remote.credentials import Credentials, Grant, setting
from tarfold.shards.storage.remote.error_text import fault_of, first_line
from tarfold.shards.storage.remote.faults import Backoff
from tarfold.shards.storage.remote.forking import native
from tarfold.shards.storage.remote.odd_keys import list_page
from tarfold.shards.storage.waiting import read_threads_of

_T = TypeVar("_T")

#: Seconds without a byte. There is no limit on a whole download, which may be slow and still move.
STALL = 20.0
#: Bytes per second. No byte comes back during an upload, so its limit must follow from its size.
_SLOWEST_UPLOAD = 100_000
_RENEWALS = 2
_GCS = "https://storage.googleapis.com"
# Without a key, obstore reads the application default credentials too, and fails on most kinds.
_NO_KEY = json.dumps(
    {"disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""}
)
# obstore takes a broken body up again at the very byte, so it gets one quick try of its own.
_QUICK_RETRY = {
    "max_retries": 1,
    "retry_timeout": timedelta(days=1),
    "backoff": {
        "init_backoff": timedelta(seconds=0.05),
        "max_backoff": timedelta(seconds=0.2),
        "base": 2,
    },
}


class Session:
    """Sends requests to one bucket or server, with credentials and retries."""

    def __init__(self, origin: str, options: Mapping[str, Any]) -> None:
        """`origin` is a URL with no path."""
        self._origin, self._options = origin, options
        self._scheme, _, self._bucket = origin.partition("://")
        self._credentials = Credentials(self._scheme, options)
        self._client: tuple[Grant | None, Any] = None, None
        self._has_answered = False

    def call(
        self,
        action: str,
        url: str,
        request: Callable[[Any], _T],
        *,
        done: Callable[[], int] = int,
        upload: int = 0,
    ) -> _T:
        """Run `request(client)`, which must be safe to repeat, until it works or cannot.

        While `done()` grows between tries, none of them counts. `upload` is the bytes to send.
        """
        backoff, renewals, reached = Backoff(), 0, 0
        while True:
            grant = None
            try:
                grant = self._credentials.current()
                client = self._connect(grant, upload)
                # A write that was left behind could land after the clean-up.
                if action in ("read", "list"):
                    result = read_threads_of(os.getpid()).call(request, client)
                else:
                    result = request(client)
            except (TarfoldError, MemoryError):
                raise
            except Exception as error:
                fault = fault_of(error)
            else:
                self._has_answered = True
                return result
            self._has_answered |= not fault.is_unsent
            if done() > reached:
                backoff, renewals, reached = Backoff(), 0, done()
                if fault.is_broken:
                    continue
            if grant and fault.status in (401, 403) and renewals < _RENEWALS:
                renewals += 1
                if self._credentials.renew(grant):
                    continue
            if not (fault.is_transient and backoff.wait(self._has_answered)):
                raise fault.error(action, url, grant.identity if grant else "", backoff.tries)

    def list_plainly(self, folder: str, found: list[Any]) -> bool:
        """List a folder into `found` without obstore. Returns False if requests need signing."""
        grant, endpoint = self._credentials.current(), self._endpoint()
        if not (endpoint and (grant.token or grant.is_anonymous)):
            return False
        bucket_url, has_more = f"{endpoint}/{self._bucket}", True
        while has_more:
            after = found[-1].get("key", found[-1]["path"]) if found else ""
            page, has_more = list_page(bucket_url, grant.token, folder, after, STALL)
            found += page
        return True

    def _connect(self, grant: Grant, upload: int) -> Any:
        known, client = self._client
        if known is grant and upload < _SLOWEST_UPLOAD:
            return client
        try:
            client = self._new_client(grant, STALL + upload / _SLOWEST_UPLOAD)
        except Exception as error:
            raise UsageError(
                f"cannot make a client for {self._origin.partition('?')[0]}: {first_line(error)}",
                fix="check the URL, storage_options, and the GOOGLE_ or AWS_ variables",
            ) from None
        if upload < _SLOWEST_UPLOAD:
            self._client = grant, client
        return client

    def _new_client(self, grant: Grant, stall: float) -> Any:
        stores, options = native()._store, dict(self._options)
        endpoint = self._endpoint()
        shared = {
            "retry_config": options.pop("retry_config", _QUICK_RETRY),
            "client_options": {
                "allow_http": endpoint.startswith("http://"),
                "connect_timeout": timedelta(seconds=10),
                "read_timeout": timedelta(seconds=stall),
                "timeout": timedelta(days=1),
                **options.pop("client_options", {}),
            },
        }
        if self._scheme == "s3":
            anonymous = grant.is_anonymous and not setting("s3", options, "skip_signature")
            extra = {"skip_signature": True} if anonymous else {}
            return stores.S3Store(self._bucket, **shared, **options, **extra)
        if self._scheme != "gs":
            return stores.HTTPStore(self._origin, **shared, **options)
        if grant.is_anonymous:
            return anonymous_gcs(self._bucket, endpoint, shared)
        if grant.token:
            options = {"service_account_key": _NO_KEY, "bearer_token": grant.token}
        if not setting("gs", options, "base_url") or grant.token:
            options["base_url"] = endpoint
        return stores.GCSStore(self._bucket, **shared, **options)

    def _endpoint(self) -> str:
        if self._scheme == "gs":
            emulator = os.environ.get("STORAGE_EMULATOR_HOST", "")
            if emulator and "://" not in emulator:
                emulator = f"http://{emulator}"
            return str(setting("gs", self._options, "base_url") or emulator or _GCS).rstrip("/")
        if self._scheme == "s3":
            names = ("aws_endpoint_url_s3", "endpoint_url_s3", "endpoint", "endpoint_url")
            return next(filter(None, (setting("s3", self._options, name) for name in names)), "")
        return self._origin
