"""Interop clients and servers, and the proof that a case reached its server."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from suite import HERE, LOOPBACK, Failure, Process, Settings, Suite, Tls
from suite import becomes_true, free_ports, require, run

SERVICE = "grpc.testing.TestService"
EMPTY, UNARY = f"{SERVICE}/EmptyCall", f"{SERVICE}/UnaryCall"
UPLOAD, DOWNLOAD = f"{SERVICE}/StreamingInputCall", f"{SERVICE}/StreamingOutputCall"
DUPLEX = f"{SERVICE}/FullDuplexCall"
NO_METHOD = f"{SERVICE}/UnimplementedCall"
NO_SERVICE = "grpc.testing.UnimplementedService/UnimplementedCall"

# Each case, with the calls that its server must see.
STANDARD_CASES = {
    "empty_unary": [EMPTY],
    "large_unary": [UNARY],
    "client_streaming": [UPLOAD],
    "server_streaming": [DOWNLOAD],
    "ping_pong": [DUPLEX],
    "empty_stream": [DUPLEX],
    "custom_metadata": [UNARY, DUPLEX],
    "status_code_and_message": [UNARY, DUPLEX],
    "special_status_message": [UNARY],
    "unimplemented_method": [NO_METHOD],
    "unimplemented_service": [NO_SERVICE],
    "cancel_after_first_response": [DUPLEX],
    "cancel_after_begin": [UPLOAD],
    "timeout_on_sleeping_server": [DUPLEX],
}
CASES = {
    **STANDARD_CASES,
    "client_compressed_unary": [UNARY] * 3,
    "client_compressed_streaming": [UPLOAD] * 2,
    "server_compressed_unary": [UNARY] * 2,
    "server_compressed_streaming": [DOWNLOAD],
    "early_headers": [DUPLEX],
    "peer_identity": [UNARY],
}
# In these a client may give up before its call has left, and pass all the same.
RACING_CASES = ("cancel_after_begin", "timeout_on_sleeping_server")
MOST_ATTEMPTS = 40

# They make gRPC's C core and grpc-go log the headers of each call.
TRACING = {
    "GRPC_TRACE": "http,chttp2_hpack_parser",
    "GRPC_VERBOSITY": "debug",
    "GODEBUG": "http2debug=2",
}


@dataclass(frozen=True)
class Server:
    port: int
    process: Process
    calls: Callable[[], Counter[str]]  # that have arrived so far, by method


@dataclass(frozen=True)
class Client:
    command: Sequence[object]
    settings: Settings | None = None

    def run(self, port: int, case: str, status: int = 0) -> str:
        flags = [f"--server_host={LOOPBACK}", f"--server_port={port}", f"--test_case={case}"]
        return run(*self.command, *flags, settings=self.settings, status=status)


def run_case(client: Client, server: Server, case: str, port: int | None = None) -> str:
    """Every attempt must pass, and one must show at the server. `port` is that of a proxy."""
    before, expected = server.calls(), Counter(CASES[case])
    attempts, patience = (MOST_ATTEMPTS, 0.05) if case in RACING_CASES else (1, 5)
    for _ in range(attempts):
        output = client.run(port or server.port, case)
        if becomes_true(lambda: server.calls() - before >= expected, patience):
            return output
    raise Failure(f"the server saw {dict(server.calls() - before)} instead of {dict(expected)}")


def run_with_compressed_replies(client: Client, server: Server, case: str) -> None:
    start = len(server.process.log())
    run_case(client, server, case)
    log = server.process.log()[start:]
    require(re.search("grpc-encoding: (gzip|deflate)", log), "the server compressed nothing")


def run_case_from_bare_address(
    client: Client, server: Server, case: str, port: int | None = None
) -> None:
    output = run_case(Client([*client.command, "--lane="]), server, case, port)
    require(output.split()[-1] == "grpc", f"the client did not fall back to gRPC: {output}")


def shunt_client(suite: Suite, tls: Tls | None, *flags: str) -> Client:
    program = suite.build / "tests/interop/client"
    return Client([program, *(tls.client_flags() if tls else []), *flags])


def statistics(suite: Suite, port: int, tls: Tls | None) -> Any:
    command = [suite.build / "bin/shunt", "stats", "--json", f"tcp://{LOOPBACK}:{port}"]
    return json.loads(run(*command, settings=tls.client_settings() if tls else None))


@contextlib.contextmanager
def server_on_shunt(
    suite: Suite, tls: Tls | None, *command: object, settings: Settings | None = None
) -> Iterator[Server]:
    def calls() -> Counter[str]:
        """A fallback handler's calls are counted under names that begin with a star."""
        stats = statistics(suite, port, tls)
        known = {method["name"]: method["calls"] for method in stats["methods"]}
        unknown = stats["unknown_calls"] + sum(known[name] for name in known if name[0] == "*")
        return Counter(dict.fromkeys((NO_METHOD, NO_SERVICE), unknown) | known)

    port = free_ports()
    with suite.serving(port, *command, f"--port={port}", settings=settings) as process:
        yield Server(port, process, calls)


def shunt_server(suite: Suite, tls: Tls | None) -> contextlib.AbstractContextManager[Server]:
    flags = tls.server_flags() if tls else []
    return server_on_shunt(suite, tls, suite.build / "tests/interop/server", *flags)


@contextlib.contextmanager
def stock_server(
    suite: Suite, *command: object, settings: Settings | None = None
) -> Iterator[Server]:
    def calls() -> Counter[str]:
        return Counter(re.findall(r':path\b[^/\n]*/(grpc\.testing\.\w+/\w+)', process.log()))

    port, traced = free_ports(), {**(settings or {}), **TRACING}
    with suite.serving(port, *command, f"--port={port}", settings=traced) as process:
        yield Server(port, process, calls)


class Grpcio:
    """The programs in this folder that are written on grpcio."""

    def __init__(self, suite: Suite) -> None:
        programs, stubs = suite.peers / "env/bin", suite.scratch
        shared = "/usr/share/grpc-proto/grpc"
        options = [f"--plugin=protoc-gen-grpc={programs}/grpc_python_plugin"]
        options += [f"--python_out={stubs}", f"--grpc_out={stubs}"]
        options += [f"-I{HERE}", f"-I{shared}/health/v1", f"-I{shared}/reflection/v1alpha"]
        run(programs / "protoc", *options, "interop.proto", "health.proto", "reflection.proto")
        self.suite, self.python = suite, programs / "python"
        self.settings = {"PYTHONPATH": stubs}

    def client(self, tls: Tls | None) -> Client:
        flags = tls.client_flags() if tls else []
        return Client([self.python, HERE / "grpcio_client.py", *flags], self.settings)

    def server(self, tls: Tls | None, *flags: str) -> contextlib.AbstractContextManager[Server]:
        command = [self.python, HERE / "grpcio_server.py", *(tls.server_flags() if tls else [])]
        return stock_server(self.suite, *command, *flags, settings=self.settings)
