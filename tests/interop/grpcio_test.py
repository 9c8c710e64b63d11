#!/usr/bin/env python3
"""Shunt and grpcio call each other, and the `shunt` tool calls grpcio."""

import json
from dataclasses import dataclass

from ends import DUPLEX, SERVICE, STANDARD_CASES, UNARY, UPLOAD, Client, Grpcio, Server
from ends import run_case, run_case_from_bare_address, run_with_compressed_replies
from ends import shunt_client, shunt_server, statistics
from suite import CLIENT_NAME, HERE, LOOPBACK, Suite, Tls
from suite import becomes_true, main, require, require_equal, run, security_name

# Starting Python is what takes the time, so one process runs a group.
GROUPS = (
    "unary,client_streaming,server_streaming,ping_pong",
    "metadata,early_headers,status,unimplemented,compressed",
)


def errors_of_duplex(suite: Suite, server: Server, tls: Tls | None) -> dict[str, int]:
    methods = statistics(suite, server.port, tls)["methods"]
    return next(dict(method["errors"]) for method in methods if method["name"] == DUPLEX)


def abandon_calls(suite: Suite, client: Client, server: Server, tls: Tls | None) -> None:
    """The client's reset at its deadline may come before the server's own deadline."""
    outcomes = ({"CANCELLED": 1, "DEADLINE_EXCEEDED": 1}, {"CANCELLED": 2})
    client.run(server.port, "cancel,deadline")
    is_seen = becomes_true(lambda: errors_of_duplex(suite, server, tls) in outcomes, 10)
    require(is_seen, f"the handlers ended with {errors_of_duplex(suite, server, tls)}")


def test_grpcio_client(suite: Suite, grpcio: Grpcio, tls: Tls | None) -> None:
    title, client = f"grpcio calls Shunt, {security_name(tls)}", grpcio.client(tls)
    with shunt_server(suite, tls) as server:
        for cases in GROUPS:
            suite.test(f"{title}: {cases}", client.run, server.port, cases)
        suite.test(f"{title}: cancel,deadline", abandon_calls, suite, client, server, tls)
        if tls and tls.client_cert:
            suite.test(f"{title}: peer_identity", client.run, server.port, "peer_identity")
        if tls:
            weaker = tls.one_way() if tls.client_cert else None
            name = f"{title}: a client with {security_name(weaker)} is refused"
            suite.test(name, grpcio.client(weaker).run, server.port, "refused")


def test_shunt_client(suite: Suite, server: Server, tls: Tls | None) -> None:
    title = f"Shunt calls grpcio, {security_name(tls)}"
    client = shunt_client(suite, tls, f"--identity={CLIENT_NAME}")
    identity = ["peer_identity"] if tls and tls.client_cert else []
    for case in ("early_headers", *identity, *STANDARD_CASES):
        suite.test(f"{title}: {case}", run_case, client, server, case)
    case = "server_compressed_unary"
    suite.test(f"{title}: {case}", run_with_compressed_replies, client, server, case)
    name = f"{title}: from a bare address"
    suite.test(name, run_case_from_bare_address, client, server, "ping_pong")


def refuse_plaintext_server(client: Client, server: Server) -> None:
    before = server.calls()
    for lane in ("grpc", ""):
        Client([*client.command, f"--lane={lane}"]).run(server.port, "empty_unary", status=1)
    require_equal(server.calls(), before)


@dataclass(frozen=True)
class Tool:
    suite: Suite
    address: str
    tls: Tls | None

    def run(self, verb: str, *words: object, status: int = 0, feed: str = "") -> str:
        settings = self.tls.client_settings() if self.tls else None
        command = [self.suite.build / "bin/shunt", verb, self.address, *words]
        return run(*command, settings=settings, status=status, feed=feed)

    def lists(self, *options: object) -> None:
        require(UNARY in self.run("list", *options), f"{UNARY} is not listed")
        require("reply_size" in self.run("list", UNARY, *options), "a field is not listed")

    def calls(self, *options: object) -> None:
        reply = self.run("call", UNARY, '{"reply_size": 3}', *options)
        require_equal(json.loads(reply), {"filler": {"zeros": "AAAA"}})
        total = self.run("call", UPLOAD, *options, feed='{"filler": {"zeros": "AAAA"}}\n' * 2)
        require_equal(json.loads(total), {"size": 6})
        ending = '{"ending": {"code": 5, "text": "no such thing"}}'
        error = self.run("call", UNARY, ending, *options, status=64 + 5)
        require("no such thing" in error, f"the status's text is missing: {error}")

    def checks_health(self) -> None:
        self.run("health")
        self.run("health", SERVICE)
        self.run("health", "resting.Service", status=1)

    def pings(self) -> None:
        require_equal(json.loads(self.run("ping", "--json", "--count=1"))["lane"], "grpc")


def test_tool(suite: Suite, server: Server, prefix: str, tls: Tls | None) -> None:
    tool = Tool(suite, f"{prefix}{LOOPBACK}:{server.port}", tls)
    where = f"{prefix}HOST:PORT to grpcio, {security_name(tls)}"
    suite.test(f"shunt list {where}", tool.lists)
    suite.test(f"shunt call {where}", tool.calls)
    suite.test(f"shunt health {where}", tool.checks_health)
    suite.test(f"shunt ping {where}", tool.pings)


def test_tool_without_reflection(suite: Suite, grpcio: Grpcio) -> None:
    with grpcio.server(None, "--without_reflection") as server:
        tool = Tool(suite, f"grpc://{LOOPBACK}:{server.port}", None)
        for verb, check in (("list", tool.lists), ("call", tool.calls)):
            suite.test(f"shunt {verb} --proto to grpcio", check, "--proto", HERE / "interop.proto")


def tests(suite: Suite) -> None:
    if not suite.has_peer("env", "grpcio"):
        return
    grpcio, mutual = Grpcio(suite), suite.make_certificates()
    for tls in (None, mutual.one_way(), mutual):
        test_grpcio_client(suite, grpcio, tls)
        with grpcio.server(tls) as server:
            test_shunt_client(suite, server, tls)
            test_tool(suite, server, "grpc://" if tls is mutual else "", tls)
            if not tls:
                name = "Shunt with credentials refuses grpcio without TLS"
                suite.test(name, refuse_plaintext_server, shunt_client(suite, mutual), server)
    test_tool_without_reflection(suite, grpcio)


if __name__ == "__main__":
    main(tests)
