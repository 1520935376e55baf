"""A LocalStack plugin that runs each function's `bootstrap` as a process on this machine, with no Docker.

LocalStack keeps a pool of executors; each is one Lambda sandbox. There is no isolation and no memory limit.
"""

import json
import logging
import queue
import shutil
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from localstack import config
from localstack.services.lambda_.invocation.lambda_models import ArchiveCode, FunctionVersion, InvocationResult
from localstack.services.lambda_.invocation.plugins import RuntimeExecutorPlugin
from localstack.services.lambda_.invocation.runtime_executor import RuntimeExecutor

LOG = logging.getLogger("localstack.process_executor")
LOOPBACK = "127.0.0.1"
MAX_RESPONSE_BYTES = 6 * 1024 * 1024 + 100


class ProcessExecutorPlugin(RuntimeExecutorPlugin):
    name = "process"

    def load(self, *args: object, **kwargs: object) -> type["ProcessExecutor"]:
        return ProcessExecutor


class ProcessExecutor(RuntimeExecutor):
    sandbox: "Sandbox | None" = None

    def start(self, env_vars: dict[str, str]) -> None:
        self.environment = {name: str(value) for name, value in env_vars.items()}

    def invoke(self, payload: dict[str, str]) -> InvocationResult:
        function = self.function_version
        # As on Lambda, fetching the code is not timed, and starting the process is.
        code = code_of(function).get_unzipped_code_location()
        started = time.monotonic()
        if self.sandbox is None or self.sandbox.process.poll() is not None:
            self.stop()
            self.sandbox = Sandbox(code, self.environment)
        sandbox, request_id, timeout_s = self.sandbox, payload["invoke-id"], function.config.timeout
        headers = {
            "Content-Type": "application/json",
            "Lambda-Runtime-Aws-Request-Id": request_id,
            "Lambda-Runtime-Deadline-Ms": str(int((time.time() + timeout_s) * 1000)),
            "Lambda-Runtime-Invoked-Function-Arn": payload["invoked-function-arn"],
            "Lambda-Runtime-Trace-Id": payload["trace-id"],
        }
        LOG.info("%s is running in process %d", function.id.function_name, sandbox.process.pid)
        sandbox.events.put(Event(headers, (payload["payload"] or "{}").encode()))
        try:
            reply, timed_out = sandbox.replies.get(timeout=timeout_s), False
        except queue.Empty:
            reply, timed_out = Reply.error("Sandbox.Timedout", f"Task timed out after {timeout_s:.2f} seconds"), True
        LOG.info("%s took %.1f ms", function.id.function_name, (time.monotonic() - started) * 1000)
        logs = f"START RequestId: {request_id}\n{self.get_logs()}END RequestId: {request_id}\n"
        if timed_out:
            self.stop()
        return InvocationResult(request_id, reply.body, reply.is_error, logs)

    def stop(self) -> None:
        sandbox, self.sandbox = self.sandbox, None
        if sandbox is not None:
            sandbox.close()

    def get_logs(self) -> str:
        return self.sandbox.log.read() if self.sandbox else ""

    def get_address(self) -> str:
        return LOOPBACK

    def get_endpoint_from_executor(self) -> str:
        return LOOPBACK

    def get_runtime_endpoint(self) -> str:
        return f"http://{LOOPBACK}:{config.GATEWAY_LISTEN[0].port}/_localstack_lambda/{self.id}"

    @classmethod
    def prepare_version(cls, function_version: FunctionVersion) -> None:
        code_of(function_version).prepare_for_execution()

    @classmethod
    def cleanup_version(cls, function_version: FunctionVersion) -> None:
        """LocalStack removes the unpacked code itself."""


def code_of(function: FunctionVersion) -> ArchiveCode:
    if function.config.code is None:
        raise ValueError(f"{function.id.function_name} is a container image, which needs Docker")
    return function.config.code


@dataclass
class Event:
    headers: dict[str, str]
    body: bytes


@dataclass
class Reply:
    is_error: bool
    body: bytes

    @staticmethod
    def error(kind: str, message: str) -> "Reply":
        return Reply(True, json.dumps({"errorType": kind, "errorMessage": message}).encode())


class Sandbox(ThreadingHTTPServer):
    """One process, its temporary folder, and the Runtime API from which it takes its events."""

    def __init__(self, code: Path, environment: dict[str, str]) -> None:
        super().__init__((LOOPBACK, 0), RuntimeApi)
        self.events: queue.Queue[Event | None] = queue.Queue()
        self.replies: queue.Queue[Reply] = queue.Queue()
        self.folder = Path(tempfile.mkdtemp(prefix="sandbox-"))
        environment = environment | {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_LAMBDA_RUNTIME_API": f"{LOOPBACK}:{self.server_port}",
            "LAMBDA_TASK_ROOT": str(code),
            "TMPDIR": str(self.folder),
        }
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [code / "bootstrap"], cwd=code, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.log = (self.folder / "log").open(errors="replace")
        threading.Thread(target=self._serve, daemon=True).start()
        threading.Thread(target=self._report_exit, daemon=True).start()

    def close(self) -> None:
        self.process.kill()
        self.events.put(None)
        threading.Thread(target=self.shutdown, daemon=True).start()
        self.log.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _serve(self) -> None:
        with self:
            self.serve_forever()

    def _report_exit(self) -> None:
        self.replies.put(Reply.error("Runtime.ExitError", f"Runtime exited with status {self.process.wait()}"))


class RuntimeApi(BaseHTTPRequestHandler):
    server: Sandbox
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        """The process asks for its next event."""
        event = self.server.events.get()
        if event is None:
            self.close_connection = True
        else:
            self._answer(200, event.headers, event.body)

    def do_POST(self) -> None:
        """The process sends a response or an error."""
        reply = Reply(self.path.endswith("/error"), self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(202, {}, b"")
        if len(reply.body) > MAX_RESPONSE_BYTES:
            reply = Reply.error("Function.ResponseSizeTooLarge", f"Response exceeded {MAX_RESPONSE_BYTES} bytes")
        self.server.replies.put(reply)

    def log_message(self, format: str, *args: object) -> None:
        """Each invocation is logged already."""

    def _answer(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
