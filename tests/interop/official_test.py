#!/usr/bin/env python3
"""Shunt against gRPC's official C++, Go and Python programs, and its misbehaving HTTP/2 server.

The Python programs also run on Shunt's Python package, with nothing but their import changed.
"""

import contextlib
import os
import re
import shutil
from collections import Counter
from dataclasses import dataclass

from ends import STANDARD_CASES, Client, Server, run_case, run_with_compressed_replies
from ends import server_on_shunt, shunt_client, shunt_server, statistics, stock_server
from suite import Process, Suite, Tls, becomes_true, free_ports, main, require, require_equal
from suite import security_name

LANGUAGES = ("C++", "Go", "Python")
PORTED = "Python on Shunt"
PORTED_FILES = ("interop/client.py", "interop/methods.py", "interop/server.py",
                "interop/service.py", "unit/test_common.py")
# Only C++ has these. Shunt sends nothing compressed, so each is run in one direction.
COMPRESSED_REQUESTS = ("client_compressed_unary", "client_compressed_streaming")
COMPRESSED_REPLIES = ("server_compressed_unary", "server_compressed_streaming")

# In the order of their ports, with the lines that the server must log, and how often.
HTTP2_CASES = {
    "data_frame_padding": {"Sending trailer": 1},
    "goaway": {"Sending GOAWAY": 2, "New Connection": 2},
    "max_streams": {"Sending trailer": 11, "New Connection": 1},
    "no_df_padding_sanity_test": {"Sending trailer": 1},
    "ping": {"ping acknowledged": 4, "Ping Count 0": 1},
    "rst_after_data": {"Setting up data to send": 1},
    "rst_after_header": {"RequestReceived": 1},
    "rst_during_data": {"Setting up data to send": 1},
}


@dataclass(frozen=True)
class Official:
    suite: Suite
    language: str
    tls: Tls | None

    def command(self, end: str) -> list[object]:
        if self.language == "Python":
            return [self.suite.peers / "env/bin/python", "-m", f"tests.interop.{end}"]
        return [self.suite.peers / f"official/{'go' if self.language == 'Go' else 'cpp'}-{end}"]

    def flags(self, flags: list[str]) -> list[str]:
        """Only Go is told where the test certificates are; the others have them inside."""
        return [flag for flag in flags if self.language == "Go" or "_file=" not in flag]

    def settings(self) -> dict[str, object]:
        return {"PYTHONPATH": self.suite.peers / "official/python"}

    def client(self) -> Client:
        flags = self.flags(self.tls.client_flags() if self.tls else [])
        return Client([*self.command("client"), *flags], self.settings())

    def server(self) -> contextlib.AbstractContextManager[Server]:
        flags = self.flags(self.tls.server_flags() if self.tls else [])
        return stock_server(self.suite, *self.command("server"), *flags, settings=self.settings())


class Ported(Official):
    """The Python programs, as change_imports() leaves them."""

    def __init__(self, suite: Suite, tls: Tls | None) -> None:
        super().__init__(suite, "Python", tls)

    def settings(self) -> dict[str, object]:
        folders = self.suite.scratch / "ported", self.suite.build / "python"
        return {"PYTHONPATH": os.pathsep.join(map(str, folders))}

    def server(self) -> contextlib.AbstractContextManager[Server]:
        flags = self.flags(self.tls.server_flags() if self.tls else [])
        command = [*self.command("server"), *flags]
        return server_on_shunt(self.suite, self.tls, *command, settings=self.settings())


def change_imports(suite: Suite) -> None:
    """The _pb2 and _pb2_grpc files stay as they are."""
    folder = shutil.copytree(suite.peers / "official/python", suite.scratch / "ported")
    for name in PORTED_FILES:
        file = folder / "tests" / name
        text, count = re.subn(r"(?m)^import grpc$", "import shunt as grpc", file.read_text())
        require(count == 1, f"{name} imports grpc {count} times")
        file.write_text(text)


def run_case_on_shm(ported: Ported, server: Server, case: str) -> None:
    """Nothing asks for shm: the client has to choose it. The statistics are read over tcp."""
    def connections() -> Counter[str]:
        stats = statistics(ported.suite, server.port, ported.tls)
        require_equal(stats["fallbacks"], [])
        return Counter({each["lane"]: each["total"] for each in stats["lanes"]})

    before = connections()
    run_case(ported.client(), server, case)
    require_equal(set(connections() - before), {"shm", "tcp"})


def test_ported_server(ported: Ported) -> None:
    suite, security = ported.suite, security_name(ported.tls)
    with ported.server() as server:
        for case in STANDARD_CASES:
            name = f"{PORTED} calls itself on shm, {security}: {case}"
            suite.test(name, run_case_on_shm, ported, server, case)
        for language in LANGUAGES:
            client = Official(suite, language, ported.tls).client()
            for case in STANDARD_CASES:
                name = f"{language} calls {PORTED}, {security}: {case}"
                suite.test(name, run_case, client, server, case)


def test_ported_client(ported: Ported) -> None:
    suite, security = ported.suite, security_name(ported.tls)
    for language in LANGUAGES:
        with Official(suite, language, ported.tls).server() as server:
            for case in STANDARD_CASES:
                name = f"{PORTED} calls {language}, {security}: {case}"
                suite.test(name, run_case, ported.client(), server, case)


def test_official_client(official: Official) -> None:
    suite = official.suite
    title = f"{official.language} calls Shunt, {security_name(official.tls)}"
    with shunt_server(suite, official.tls) as server:
        for case in (*(COMPRESSED_REQUESTS if official.language == "C++" else ()), *STANDARD_CASES):
            suite.test(f"{title}: {case}", run_case, official.client(), server, case)


def test_official_server(official: Official) -> None:
    suite, client = official.suite, shunt_client(official.suite, official.tls)
    title = f"Shunt calls {official.language}, {security_name(official.tls)}"
    with official.server() as server:
        for case in COMPRESSED_REPLIES if official.language == "C++" else ():
            suite.test(f"{title}: {case}", run_with_compressed_replies, client, server, case)
        for case in STANDARD_CASES:
            suite.test(f"{title}: {case}", run_case, client, server, case)


def run_http2_case(client: Client, server: Process, port: int, case: str) -> None:
    def counts() -> dict[str, int]:
        log = server.log()[start:]
        return {line: log.count(line) for line in expected}

    start, expected = len(server.log()), HTTP2_CASES[case]
    client.run(port, case)
    becomes_true(lambda: counts() == expected, 10)
    require(counts() == expected, f"the server logged {counts()} instead of {expected}")


def test_http2_server(suite: Suite) -> None:
    first, client = free_ports(len(HTTP2_CASES)), shunt_client(suite, None)
    command = ["/usr/bin/python3", suite.peers / "official/http2/http2_test_server.py"]
    with suite.serving(first + len(HTTP2_CASES) - 1, *command, f"--base_port={first}") as server:
        for port, case in enumerate(HTTP2_CASES, first):
            name = f"Shunt calls the misbehaving server: {case}"
            suite.test(name, run_http2_case, client, server, port, case)


def tests(suite: Suite) -> None:
    if not suite.has_peer("official", "the official programs"):
        return
    files = (suite.peers / "official" / name for name in ("ca.pem", "server1.pem", "server1.key"))
    change_imports(suite)
    for tls in (None, Tls("foo.test.google.fr", *files)):
        test_ported_server(Ported(suite, tls))
        test_ported_client(Ported(suite, tls))
        for language in LANGUAGES:
            test_official_client(Official(suite, language, tls))
            test_official_server(Official(suite, language, tls))
    test_http2_server(suite)


if __name__ == "__main__":
    main(tests)
