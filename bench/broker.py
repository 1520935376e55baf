"""A Kafka broker for one topic in memory, with just the requests that a reader sends.

It has what librdkafka's mock cluster lacks: TLS, SASL, aborted transactions, look-ups by time, and any retention.
"""

import socketserver
import ssl
import struct
import threading
import time
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO

from crc32c import crc32c

PRODUCE, FETCH, LIST_OFFSETS, METADATA, HANDSHAKE, VERSIONS, AUTHENTICATE = 0, 1, 2, 3, 17, 18, 36
# A client reads the present format of records only from a broker that could also be sent it.
SPOKEN = {
    PRODUCE: (3, 3),
    FETCH: (4, 4),
    LIST_OFFSETS: (1, 1),
    METADATA: (1, 1),
    HANDSHAKE: (0, 1),
    VERSIONS: (0, 3),
    AUTHENTICATE: (0, 0),
}
OUT_OF_RANGE, UNKNOWN_TOPIC, WRONG_PASSWORD = 1, 3, 58
LATEST, EARLIEST = -1, -2
TRANSACTIONAL, CONTROL = 0x10, 0x20


def varint(number: int) -> bytes:
    left, digits = number << 1 ^ number >> 63, bytearray()
    while left > 127:
        digits.append(left & 127 | 128)
        left >>= 7
    return bytes([*digits, left])


def sized(content: bytes | None) -> bytes:
    return varint(-1) if content is None else varint(len(content)) + content


def text(content: str) -> bytes:
    return struct.pack(">h", len(content.encode())) + content.encode()


def array(items: Sequence[bytes]) -> bytes:
    return struct.pack(">i", len(items)) + b"".join(items)


@dataclass
class Partition:
    start: int = 0
    end: int = 0
    # Each batch's first offset, time and bytes.
    batches: list[tuple[int, int, bytes]] = field(default_factory=list)
    # By their producers, the first offsets of the open transactions.
    open: dict[int, int] = field(default_factory=dict)
    # Each one's producer, first offset and marker's offset.
    aborted: list[tuple[int, int, int]] = field(default_factory=list)

    def add(self, values: Sequence[bytes | None], millisecond: int = 0, producer: int = -1) -> None:
        """With a producer, the events belong to its transaction."""
        if producer >= 0:
            self.open.setdefault(producer, self.end)
        self.append([(None, value) for value in values], millisecond, producer, TRANSACTIONAL * (producer >= 0))

    def finish(self, producer: int, commits: bool) -> None:
        first = self.open[producer]
        self.aborted += [] if commits else [(producer, first, self.end)]
        self.append([(struct.pack(">hh", 0, commits), bytes(6))], 0, producer, TRANSACTIONAL | CONTROL)
        del self.open[producer]

    def append(self, pairs: Sequence[tuple[bytes | None, bytes | None]], when: int, producer: int, kind: int) -> None:
        records = [sized(b"\0\0" + varint(at) + sized(key) + sized(it) + b"\0") for at, (key, it) in enumerate(pairs)]
        body = struct.pack(">hiqqqhi", kind, len(pairs) - 1, when, when, producer, 0, 0) + array(records)
        self.batches.append((self.end, when, struct.pack(">qiibI", self.end, len(body) + 9, 0, 2, crc32c(body)) + body))
        self.end += len(pairs)

    def stable(self) -> int:
        return min(self.open.values(), default=self.end)

    def offset_at(self, when: int) -> int:
        later = (first for first, own, _ in self.batches if own >= when and first >= self.start)
        return self.start if when == EARLIEST else self.stable() if when == LATEST else next(later, -1)

    def fetch(self, offset: int, most_bytes: int, is_committed_only: bool) -> tuple[bytes, bool]:
        """Its part of an answer, and whether that has events."""
        end, found = self.stable() if is_committed_only else self.end, bytearray()
        is_kept = self.start <= offset <= self.end
        place = bisect_right(self.batches, offset, key=lambda it: it[0]) - 1
        for first, _, batch in self.batches[place:] if is_kept and offset < end else []:
            if first >= end or (found and len(found) + len(batch) > most_bytes):
                break
            found += batch
        aborted = [struct.pack(">qq", producer, first) for producer, first, last in self.aborted if last >= offset]
        head = struct.pack(">hqq", 0 if is_kept else OUT_OF_RANGE, self.end, self.stable()) + array(aborted)
        return head + struct.pack(">i", len(found)) + found, bool(found)


class Broker(socketserver.ThreadingTCPServer):
    """Listens on loopback until its `with` ends. `login` is the one user and password that it takes, if it asks."""

    daemon_threads = True

    def __init__(
        self, topic: str, partitions: int, tls: ssl.SSLContext | None = None, login: tuple[str, str] | None = None
    ) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.topic, self.tls, self.login = topic, tls, login
        self.partitions = [Partition() for _ in range(partitions)]
        self.port = self.server_address[1]
        self.uri = f"127.0.0.1:{self.port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class Connection(socketserver.BaseRequestHandler):
    server: Broker

    def handle(self) -> None:
        self.is_known = self.server.login is None
        with suppress(OSError):
            link = self.server.tls.wrap_socket(self.request, server_side=True) if self.server.tls else self.request
            requests = link.makefile("rb")
            while size := requests.read(4):
                self.body = BytesIO(requests.read(int.from_bytes(size)))
                kind, _, number = self.read("hhi")
                self.read_text()
                if (not self.is_known and kind not in (VERSIONS, HANDSHAKE, AUTHENTICATE)) or kind not in SPOKEN:
                    return
                answer = self.answer(kind)
                link.sendall(struct.pack(">ii", len(answer) + 4, number) + answer)

    def read(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f">{layout}", self.body.read(struct.calcsize(f">{layout}")))

    def read_text(self) -> str:
        return self.body.read(max(self.read("h")[0], 0)).decode()

    def answer(self, kind: int) -> bytes:
        broker = self.server
        if kind == VERSIONS:
            spoken = b"".join(struct.pack(">hhhb", key, *versions, 0) for key, versions in SPOKEN.items())
            return struct.pack(">hb", 0, len(SPOKEN) + 1) + spoken + bytes(5)
        if kind == HANDSHAKE:
            return bytes(2) + array([text("PLAIN")])
        if kind == AUTHENTICATE:
            self.is_known = tuple(self.body.read(self.read("i")[0]).decode().split("\0")[1:]) == broker.login
            return struct.pack(">h", 0 if self.is_known else WRONG_PASSWORD) + text("wrong password") + bytes(4)
        if kind == METADATA:
            topics = [self.describe(self.read_text()) for _ in range(self.read("i")[0])]
            own = struct.pack(">i", 1) + text("127.0.0.1") + struct.pack(">ih", broker.port, -1)
            return array([own]) + struct.pack(">i", 1) + array(topics)
        if kind == LIST_OFFSETS:
            asked = [
                struct.pack(">ihqq", at, 0, -1, broker.partitions[at].offset_at(it)) for at, it in self.asked("iq")
            ]
            return array([text(broker.topic) + array(asked)])
        _, wait_ms, _, _, isolation = self.read("iiiib")
        wanted = self.asked("iqi", skips=False)
        parts = [(at, *broker.partitions[at].fetch(offset, most, isolation == 1)) for at, offset, most in wanted]
        time.sleep(0 if any(has_events for *_, has_events in parts) else wait_ms / 1000)
        return bytes(4) + array([text(broker.topic) + array([struct.pack(">i", at) + part for at, part, _ in parts])])

    def asked(self, layout: str, skips: bool = True) -> list[tuple[int, ...]]:
        """What a request says of each partition of its one topic."""
        self.read("ii" if skips else "i")
        self.read_text()
        return [self.read(layout) for _ in range(self.read("i")[0])]

    def describe(self, topic: str) -> bytes:
        count = len(self.server.partitions) if topic == self.server.topic else 0
        partitions = [struct.pack(">hiiiiii", 0, number, 1, 1, 1, 1, 1) for number in range(count)]
        return struct.pack(">h", 0 if count else UNKNOWN_TOPIC) + text(topic) + b"\0" + array(partitions)
