"""Cloud storage on loopback: moto, behind a proxy that keeps a log and injects faults.

The proxy adds what Google's documents say of GCS: its cache of public objects, the unpacking of
those with `Content-Encoding: gzip`, and its errors' bodies.
"""

import gzip
import http.client
import json
import socket
import struct
import threading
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


@dataclass
class Refusal:
    status: int
    code: str
    message: str


class Cloud(ThreadingHTTPServer):
    """One new bucket. It also stands in for the metadata server and for OAuth's token server."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, moto):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.moto, self.bucket, self.log = moto, f"b{uuid.uuid4().hex[:12]}", []
        self.host = f"127.0.0.1:{self.server_port}"
        self.endpoint, self.url = f"http://{self.host}", f"gs://{self.bucket}"
        #: From a request to None, a status, a `Refusal`, "reset", "short", "stall", "slow", "drip",
        #: or a function that changes the reply's headers and body.
        self.fault = lambda request: None
        #: The tokens that are valid; None lets anybody in.
        self.tokens = None
        self.issued = 0
        self.closed = threading.Event()
        #: A dict makes the bucket public, and holds the replies that are cached.
        self.cache = None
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

    def upload(self, prefix, files, headers=()):
        for path, data in files.items():
            url = quote(f"/{self.bucket}/{prefix}/{path}")
            assert self.forward("PUT", url, data, headers)[0] == 200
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
        while True:
            with suppress(FileNotFoundError):  # a killed client's last delete may still be served
                paths = [one["path"] for one in store.list().collect()]
                return {path: bytes(store.get(path).bytes()) for path in paths}

    def shard_bytes(self):
        """Sent since the last call."""
        log, self.log = self.log, []
        return sum(request.sent for request in log if request.path.endswith(".tar"))

    def issue_token(self):
        self.issued += 1
        self.tokens.add(token := f"token-{self.issued}")
        return token

    def server_close(self):
        self.closed.set()
        super().server_close()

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
        if isinstance(fault, Refusal):
            text = f"<Error><Code>{fault.code}</Code><Message>{fault.message}</Message></Error>"
            return self.answer(request, fault.status, [], text.encode())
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
        if self.command in ("GET", "HEAD") and not url.query:
            return self.answer(request, *self.read_object(path, headers))
        return self.answer(request, *cloud.forward(self.command, path, body, headers))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def read_object(self, path, headers):
        cloud, key = self.server, (self.command, path, self.headers["Range"])
        if key in (cloud.cache or ()):
            return cloud.cache[key]
        status, found, body = reply = cloud.forward(self.command, path, b"", headers)
        found = {name.lower(): value for name, value in found}
        if found.get("content-encoding") == "gzip":  # sent whole, unpacked, and without a length
            body = gzip.decompress(cloud.forward("GET", path)[2])
            kept = [(name, found[name]) for name in ("etag", "last-modified")]
            return 200, [*kept, ("transfer-encoding", "chunked")], body
        if cloud.cache is not None and status < 300 and found.get("cache-control") != "no-store":
            cloud.cache[key] = reply
        return reply

    def answer(self, request, status, headers, body):
        self.send_response_only(status)
        headers = {name.lower(): value for name, value in headers if name.lower() != "connection"}
        if callable(request.fault):
            headers, body = request.fault(headers, body)
        if "transfer-encoding" in headers:
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        else:
            headers.setdefault("content-length", len(body))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        body = b"" if self.command == "HEAD" else body
        if request.fault in ("short", "stall"):
            body, self.close_connection = body[: len(body) // 2], True
        request.sent = len(body)
        step, pause = {"slow": (len(body) // 8 + 1, 0.15), "drip": (1, 0.5)}.get(
            str(request.fault), (len(body) + 1, 0)
        )
        for at in range(0, len(body), step):
            self.wfile.write(body[at : at + step])
            if self.server.closed.wait(pause):
                self.close_connection = True
                return
        if request.fault == "stall":
            with suppress(OSError):
                self.connection.recv(1)
