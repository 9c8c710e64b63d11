#!/usr/bin/env python3
"""shunt-bench loads each kind of method of a grpcio server."""

import json
from typing import Any

from ends import DOWNLOAD, DUPLEX, UNARY, UPLOAD, Grpcio, Server
from suite import HERE, LOOPBACK, Settings, Suite, main, require, require_equal, run

TWO_REPLIES = {"replies": [{"size": 1}, {"size": 70000}]}
# Each method, its requests, and the messages that six calls send and receive.
CASES: list[tuple[str, list[Any], tuple[int, int]]] = [
    (UNARY, [{"replySize": 5}], (6, 6)),
    (UPLOAD, [{"filler": {"zeros": "AAAA"}}] * 3, (18, 6)),
    (DOWNLOAD, [TWO_REPLIES], (6, 12)),
    (DUPLEX, [TWO_REPLIES] * 2, (12, 24)),
]


def load(
    suite: Suite,
    server: Server,
    method: str,
    requests: list[Any],
    *options: object,
    settings: Settings | None = None,
    status: int = 0,
) -> Any:
    """Makes six calls, which the server must see."""
    command = [suite.build / "bin/shunt-bench", "run", f"{LOOPBACK}:{server.port}", "--json"]
    command += [f"--method={method}", "--data-file=-", "--calls=3", "--threads=2", "--depth=2"]
    before, lines = server.calls()[method], "\n".join(map(json.dumps, requests))
    output = run(*command, *map(str, options), feed=lines, settings=settings, status=status)
    report = json.loads(output.splitlines()[0])
    require_equal(report["lane"], "grpc")
    require(server.calls()[method] >= before + 6, "the server did not see every call")
    return report


def loads(
    suite: Suite, server: Server, method: str, requests: list[Any], messages: tuple[int, int]
) -> None:
    report = load(suite, server, method, requests)
    require_equal(report["statuses"], {"OK": 6})
    require_equal((report["requests"], report["replies"]), messages)


def counts_statuses(suite: Suite, server: Server, settings: Settings) -> None:
    requests = [{}, {"ending": {"code": 5, "text": "gone"}}, {"replySize": 9}]
    options = ["--proto", HERE / "interop.proto", "-I", HERE, "--rate=1K"]
    report = load(suite, server, UNARY, requests, *options, settings=settings, status=1)
    require_equal(report["statuses"], {"OK": 4, "NOT_FOUND": 2})


def tests(suite: Suite) -> None:
    if not suite.has_peer("env", "shunt-bench"):
        return
    grpcio, tls = Grpcio(suite), suite.make_certificates()
    with grpcio.server(None) as server:
        for method, requests, messages in CASES:
            name = f"shunt-bench, by reflection: {method}"
            suite.test(name, loads, suite, server, method, requests, messages)
    with grpcio.server(tls, "--without_reflection") as server:
        name = "shunt-bench, by --proto and with mutual TLS: statuses"
        suite.test(name, counts_statuses, suite, server, tls.client_settings())


if __name__ == "__main__":
    main(tests)
