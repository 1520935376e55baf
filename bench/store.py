"""A MinIO server on loopback, and a proxy that makes it as slow to answer as a distant store."""

import os
import random
import re
import resource
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from rig import Failed

LOOPBACK, REGION, KEY = "127.0.0.1", "us-east-1", "mayfly-bench"
WAREHOUSE = "s3://bench/warehouse"
START_SECONDS = 60
DELAY_SECONDS, STALL_SECONDS = 0.03, 2.0
MOST_HEAD_BYTES = 1 << 16
MINIO_SETTINGS = {
    "MINIO_ROOT_USER": KEY,
    "MINIO_ROOT_PASSWORD": KEY,
    "MINIO_BROWSER": "off",
    "MINIO_UPDATE": "off",
    "MINIO_CALLHOME_ENABLE": "off",
    "MINIO_SCANNER_SPEED": "slowest",
    # Reads come from the operating system's cache, as in the other benchmarks.
    "MINIO_API_ODIRECT": "off",
    # Otherwise five minutes of deleted exchange objects would fill the disk.
    "MINIO_API_DELETE_CLEANUP_INTERVAL": "5s",
}


@contextmanager
def minio(program: str, warehouse: Path) -> Iterator[int]:
    """Serves a copy of a folder as WAREHOUSE, and gives the port. The copy is deleted afterwards."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="minio", dir=warehouse.parent) as home:
        command = [program, "server", "--quiet", f"--address={LOOPBACK}:{port}", f"{home}/objects"]
        settings = MINIO_SETTINGS | {"HOME": home, "PATH": os.environ["PATH"]}
        with subprocess.Popen(command, env=settings, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
            try:
                wait_until_ready(server, port)
                upload(warehouse, port)
                yield port
            finally:
                server.kill()


def environment(port: int) -> dict[str, str]:
    """For a client of this port. Nothing is inherited, so it can find no real account."""
    return {
        "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{port}",
        "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": KEY,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "TMPDIR": tempfile.gettempdir(),
    }


class Proxy:
    """Holds each request for DELAY_SECONDS, and a share of them for STALL_SECONDS more, before the store sees it.

    Only the heads of requests are read. Bodies and answers pass inside the kernel, which takes little CPU.
    """

    def __init__(self, store_port: int) -> None:
        self.store_port = store_port
        self.lock = threading.Lock()
        self.reset(0, "")
        # A connection takes up to six descriptors.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.listener = socket.create_server((LOOPBACK, 0), backlog=1024)
        self.port: int = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def reset(self, stalled_share: float, seed: str) -> None:
        """The seed settles which requests stall, by the order in which they come."""
        with self.lock:
            self.stalled_share, self.random = stalled_share, random.Random(seed)
            self.requests = self.stalls = 0

    def accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def serve(self, client: socket.socket) -> None:
        with client, socket.create_connection((LOOPBACK, self.store_port)) as store:
            for end in (client, store):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=pass_answers, args=[store, client], daemon=True)
            answers.start()
            # A client that hedges hangs up on the slower request.
            with suppress(ConnectionError):
                while head := read_head(client):
                    time.sleep(self.next_delay())
                    store.sendall(head)
                    splice(client, store, body_bytes(head))
            hang_up(store)
            answers.join()

    def next_delay(self) -> float:
        with self.lock:
            is_stalled = self.random.random() < self.stalled_share
            self.requests += 1
            self.stalls += is_stalled
        return DELAY_SECONDS + STALL_SECONDS * is_stalled


def read_head(client: socket.socket) -> bytes:
    """Reads up to the blank line and no further. It is empty if the client has gone."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        waiting = client.recv(MOST_HEAD_BYTES, socket.MSG_PEEK)
        if not waiting:
            return b""
        before, blank_line, _ = (head + waiting).partition(b"\r\n\r\n")
        head += client.recv(len(before) + len(blank_line) - len(head))
    return head


def body_bytes(head: bytes) -> int:
    if re.search(rb"(?im)^transfer-encoding:", head):
        raise ConnectionAbortedError("the proxy needs a Content-Length")
    length = re.search(rb"(?im)^content-length: *(\d+)", head)
    return int(length[1]) if length else 0


def pass_answers(store: socket.socket, client: socket.socket) -> None:
    with suppress(ConnectionError):
        splice(store, client, 1 << 62)
    hang_up(client)


def splice(source: socket.socket, sink: socket.socket, count: int) -> None:
    """Moves this many bytes, or all that come."""
    outlet, inlet = os.pipe()
    try:
        while count and (held := os.splice(source.fileno(), inlet, min(count, 1 << 20))):
            count -= held
            while held:
                held -= os.splice(outlet, sink.fileno(), held)
    finally:
        os.close(outlet)
        os.close(inlet)


def hang_up(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def wait_until_ready(server: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError):
            connection = HTTPConnection(LOOPBACK, port)
            connection.request("GET", "/minio/health/cluster", headers={"Connection": "close"})
            if connection.getresponse().status == 200:
                return
        time.sleep(0.1)
    raise Failed("MinIO did not start")


def upload(warehouse: Path, port: int) -> None:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    from pyarrow.fs import S3FileSystem, copy_files

    address = f"http://{LOOPBACK}:{port}"
    s3 = S3FileSystem(
        access_key=KEY, secret_key=KEY, region=REGION, endpoint_override=address, allow_bucket_creation=True
    )
    prefix = WAREHOUSE.removeprefix("s3://")
    s3.create_dir(prefix.partition("/")[0])
    for path in filter(Path.is_file, warehouse.rglob("*")):
        copy_files(str(path), f"{prefix}/{path.relative_to(warehouse)}", destination_filesystem=s3)
