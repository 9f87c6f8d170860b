"""Cloud storage on loopback: moto, behind a proxy that keeps a log and injects faults."""

import http.client
import json
import socket
import struct
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from obstore.store import S3Store

TRANSIENT = (408, 429, 500, 502, 503, 504, "reset", "short", "stall")


@dataclass
class Request:
    method: str
    path: str
    query: str
    authorization: str | None
    #: The first byte asked for, and how many were sent.
    start: int
    sent: int = 0
    fault: object = None


class Cloud(ThreadingHTTPServer):
    """One new bucket. It also stands in for the metadata server and for OAuth's token server."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, moto):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.moto, self.bucket, self.log = moto, f"b{uuid.uuid4().hex[:12]}", []
        self.host = f"127.0.0.1:{self.server_port}"
        self.endpoint, self.url = f"http://{self.host}", f"gs://{self.bucket}"
        #: From a request to None, a status, "reset", "short", "stall" or "slow".
        self.fault = lambda request: None
        #: The tokens that are valid; None lets anybody in.
        self.tokens = None
        self.issued = 0
        self.forward("PUT", f"/{self.bucket}")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def forward(self, method, path, body=b"", headers=()):
        connection = http.client.HTTPConnection(*self.moto)
        signed = {
            "Authorization": "AWS4-HMAC-SHA256 Credential=a/20260101/us-east-1/s3/aws4_request"
        }
        connection.request(method, path, body, {**dict(headers), **signed})
        reply = connection.getresponse()
        result = reply.status, reply.getheaders(), reply.read()
        connection.close()
        return result

    def upload(self, prefix, files):
        for path, data in files.items():
            assert self.forward("PUT", quote(f"/{self.bucket}/{prefix}/{path}"), data)[0] == 200
        return f"{self.url}/{prefix}"

    def delete(self, path):
        self.forward("DELETE", quote(f"/{self.bucket}/{path}"))

    def tree(self, prefix):
        store = S3Store(
            self.bucket,
            prefix=prefix,
            endpoint="http://{}:{}".format(*self.moto),
            access_key_id="test",
            secret_access_key="test",
            client_options={"allow_http": True},
        )
        return {
            one["path"]: bytes(store.get(one["path"]).bytes()) for one in store.list().collect()
        }

    def shard_bytes(self):
        """Sent since the last call."""
        log, self.log = self.log, []
        return sum(request.sent for request in log if request.path.endswith(".tar"))

    def issue_token(self):
        self.issued += 1
        self.tokens.add(token := f"token-{self.issued}")
        return token

    def handle_error(self, request, client_address):
        """Clients hang up on a stall."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def serve(self):
        cloud, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        request = Request(
            self.command, unquote(url.path), url.query, self.headers["Authorization"], start
        )
        request.fault = fault = cloud.fault(request)
        cloud.log.append(request)
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return self.connection.close()
        if isinstance(fault, int):
            return self.answer(request, fault, [], b"<Error/>")
        if url.path.endswith("/token"):
            token = {"access_token": cloud.issue_token(), "expires_in": 3600}
            return self.answer(request, 200, [], json.dumps(token).encode())
        token = (request.authorization or "").removeprefix("Bearer ")
        if cloud.tokens is not None and token not in cloud.tokens:
            return self.answer(request, 401 if token else 403, [], b"<Error/>")
        path = self.path + ("&max-keys=4" if "list-type" in url.query else "")
        headers = {
            k: v for k, v in self.headers.items() if k.lower() not in ("host", "authorization")
        }
        return self.answer(request, *cloud.forward(self.command, path, body, headers))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def answer(self, request, status, headers, body):
        self.send_response_only(status)
        headers = {name.lower(): value for name, value in headers if name.lower() != "connection"}
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        body = b"" if self.command == "HEAD" else body
        if request.fault in ("short", "stall"):
            body, self.close_connection = body[: len(body) // 2], True
        request.sent = len(body)
        step = len(body) // 8 + 1 if request.fault == "slow" else len(body) + 1
        for at in range(0, len(body), step):
            self.wfile.write(body[at : at + step])
            time.sleep(0.15 * (request.fault == "slow"))
        if request.fault == "stall":
            with suppress(OSError):
                self.connection.recv(1)
