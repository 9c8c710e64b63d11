#!/usr/bin/env python3
"""Shunt against gRPC's official C++, Go and Python programs, and its misbehaving HTTP/2 server."""

import contextlib
from dataclasses import dataclass

from ends import STANDARD_CASES, Client, Server, run_case, run_with_compressed_replies
from ends import shunt_client, shunt_server, stock_server
from suite import Process, Suite, Tls, becomes_true, free_ports, main, require, security_name

LANGUAGES = ("C++", "Go", "Python")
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
    for tls in (None, Tls("foo.test.google.fr", *files)):
        for language in LANGUAGES:
            test_official_client(Official(suite, language, tls))
            test_official_server(Official(suite, language, tls))
    test_http2_server(suite)


if __name__ == "__main__":
    main(tests)
