"""A real S3 server on loopback, and a proxy in front of it that injects faults."""

import http.client
import os
import secrets
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import boto3
import botocore.config

ROOT = Path(__file__).parents[2]


def tool(name):
    folder = subprocess.check_output([ROOT / "dev", "env", "buckets"], text=True).strip()
    return Path(folder) / "bin" / name


@dataclass
class Server:
    port: int
    key: str
    secret: str

    def environment(self, port=None):
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port or self.port}",
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def client(self, **options):
        return boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id=self.key,
            aws_secret_access_key=self.secret,
            region_name="us-east-1",
            config=botocore.config.Config(proxies={}, **options),
        )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running_server(folder):
    server = Server(free_port(), "KEY" + secrets.token_hex(8), secrets.token_hex(20))
    settings = {"ROOT_USER": server.key, "ROOT_PASSWORD": server.secret, "UPDATE": "off", "BROWSER": "off"}
    environment = {"HOME": str(folder), "CI": "true", **{f"MINIO_{name}": value for name, value in settings.items()}}
    command = [tool("minio"), "server", "--quiet", "--address", f"127.0.0.1:{server.port}", folder / "data"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            client = server.client(retries={"max_attempts": 0})
            for _ in range(600):
                with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                    client.list_buckets()
                    break
                time.sleep(0.1)
            yield server
        finally:
            process.kill()


@dataclass
class Request:
    method: str
    key: str
    query: dict
    headers: dict
    body: bytes

    @property
    def is_download(self):
        return self.method == "GET" and bool(self.key)

    def commits(self, ending):
        """Whether it makes an object appear."""
        is_put = self.method == "PUT" and "partNumber" not in self.query
        return self.key.endswith(ending) and (is_put or (self.method == "POST" and "uploadId" in self.query))


@dataclass
class Answer:
    status: int
    headers: list
    body: bytes


def failure(status, code):
    return Answer(status, [], f"<Error><Code>{code}</Code></Error>".encode())


class Proxy(ThreadingHTTPServer):
    """`meddle(request, forward)` gives the answer, or None to drop the connection."""

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), Relay)
        self.upstream, self.requests = server.port, []
        self.behave()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def behave(self):
        self.meddle = lambda request, forward: forward()

    def hold(self, condition):
        """Keeps the first such request waiting, and gives the events of its arrival and its release."""
        arrived, released, first = threading.Event(), threading.Event(), threading.Lock()

        def meddle(request, forward):
            if condition(request) and first.acquire(blocking=False):
                arrived.set()
                released.wait(120)
            return forward()

        self.meddle = meddle
        return arrived, released

    def handle_error(self, request, client_address):
        """Killed runs break their connections."""


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        key = unquote(url.path).lstrip("/").partition("/")[2]
        headers = {name.lower(): value for name, value in self.headers.items() if name.lower() != "expect"}
        request = Request(self.command, key, parse_qs(url.query, keep_blank_values=True), headers, body)
        self.server.requests.append(request)
        answer = self.server.meddle(request, lambda: self.forward(request))
        request.body = b""
        if answer is None:
            self.close_connection = True
            return
        self.send_response_only(answer.status)
        for name, value in answer.headers:
            if self.command == "HEAD" or name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        if self.command != "HEAD":
            self.send_header("Content-Length", str(len(answer.body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body)

    def forward(self, request):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        connection.request(request.method, self.path, request.body, request.headers)
        with connection.getresponse() as response:
            answer = Answer(response.status, response.getheaders(), response.read())
        connection.close()
        return answer

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Bucket:
    """A new bucket, which kiln reaches through the proxy."""

    def __init__(self, server, proxy):
        self.server, self.proxy, self.client = server, proxy, server.client()
        self.name = "b" + secrets.token_hex(6)
        self.client.create_bucket(Bucket=self.name)
        scratch = Path("scratch").absolute()
        scratch.mkdir()
        self.environment = {**server.environment(proxy.server_port), "TMPDIR": str(scratch)}

    def __truediv__(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, file, **options):
        self.client.put_object(Bucket=self.name, Key=key, Body=Path(file).read_bytes(), **options)
        return self / key

    def put_folder(self, prefix, folder):
        for file in filter(Path.is_file, Path(folder).rglob("*")):
            self.put(f"{prefix}/{file.relative_to(folder)}", file)
        return self / prefix

    def read(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def get(self, key):
        """Into a file of the same name."""
        file = Path("fetched", key)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(self.read(key))
        return file

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return sorted(entry["Key"].removeprefix(prefix) for page in pages for entry in page.get("Contents", []))

    def unfinished_uploads(self, key):
        return self.client.list_multipart_uploads(Bucket=self.name, Prefix=key).get("Uploads", [])
