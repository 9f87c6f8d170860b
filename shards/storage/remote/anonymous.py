"""Reaching a GCS bucket with no credentials, through obstore's client for S3.

Its `GCSStore` looks for a token before it writes, even when told not to sign, and off a cloud VM
that stalls. GCS's XML API is S3's. Upstream: apache/arrow-rs-object-store#520.
"""

from collections.abc import Mapping
from typing import Any

from tarfold.shards.storage.remote.forking import native


def anonymous_gcs(bucket: str, endpoint: str, options: Mapping[str, Any]) -> Any:
    """Make a client that the user's AWS_ variables cannot lead elsewhere."""
    return native()._store.S3Store(
        bucket,
        **dict.fromkeys(("endpoint", "aws_endpoint_url_s3"), endpoint),
        **dict.fromkeys(("skip_signature", "disable_bulk_delete"), True),
        **dict.fromkeys(("virtual_hosted_style_request", "request_payer"), False),
        **options,
    )
