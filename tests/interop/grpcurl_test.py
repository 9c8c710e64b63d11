#!/usr/bin/env python3
"""grpcurl calls the hello example, which knows nothing of gRPC, with no schema but reflection's."""

import json
from dataclasses import dataclass

from suite import LOOPBACK, Process, Suite, Tls
from suite import becomes_true, free_ports, main, require, require_equal, run, security_name

HEALTH = "grpc.health.v1.Health"


@dataclass(frozen=True)
class Grpcurl:
    suite: Suite
    address: str
    tls: Tls | None

    def command(self, *words: str, request: object = None) -> list[object]:
        options: list[object] = [] if request is None else ["-d", json.dumps(request)]
        if not self.tls:
            options += ["-plaintext"]
        else:
            options += ["-cacert", self.tls.ca, "-authority", self.tls.name]
        if self.tls and self.tls.client_cert:
            options += ["-cert", self.tls.client_cert, "-key", self.tls.client_key]
        return [self.suite.peers / "env/bin/grpcurl", *options, self.address, *words]

    def lists(self) -> None:
        services = set(run(*self.command("list")).split())
        require(services >= {"hello.Greeter", HEALTH}, f"the services are {services}")
        require_equal(run(*self.command("list", "hello.Greeter")), "hello.Greeter.Greet\n")

    def describes(self) -> None:
        everything = run(*self.command("describe"))
        method = "rpc Greet ( .hello.GreetRequest ) returns ( .hello.GreetReply );"
        require(method in everything, f"Greet is missing from {everything}")
        message = run(*self.command("describe", "hello.GreetRequest"))
        require("string name = 1;" in message, f"a field is missing from {message}")

    def calls(self) -> None:
        reply = run(*self.command("hello.Greeter/Greet", request={"name": "Zoë"}))
        require_equal(json.loads(reply), {"text": "Hello, Zoë!"})
        error = run(*self.command("hello.Greeter/Greet", request={"name": "x" * 99}), status=64 + 3)
        require("that name is too long" in error, f"the handler's text is missing from {error}")

    def checks_health(self) -> None:
        for service in ("", "hello.Greeter"):
            reply = run(*self.command(f"{HEALTH}/Check", request={"service": service}))
            require_equal(json.loads(reply), {"status": "SERVING"})
        run(*self.command(f"{HEALTH}/Check", request={"service": "no.Such"}), status=64 + 5)

    def watches_health(self) -> None:
        for service, state in (("hello.Greeter", "SERVING"), ("no.Such", "SERVICE_UNKNOWN")):
            command = self.command(f"{HEALTH}/Watch", request={"service": service})
            with self.suite.started(*command) as watch:
                require_state(watch, state)


def require_state(watch: Process, state: str) -> None:
    becomes_true(lambda: "}" in watch.log() or watch.child.poll() is not None)
    require(watch.child.poll() is None, f"the watch has ended: {watch.log()}")
    require_equal(watch.log().split(), ["{", '"status":', f'"{state}"', "}"])


def tests(suite: Suite) -> None:
    if not suite.has_peer("env", "grpcurl"):
        return
    mutual = suite.make_certificates()
    for tls in (None, mutual.one_way(), mutual):
        port = free_ports()
        grpcurl = Grpcurl(suite, f"{LOOPBACK}:{port}", tls)
        command = [suite.build / "examples/hello/server", grpcurl.address]
        with suite.serving(port, *command, settings=tls.server_settings() if tls else None):
            for name, check in (
                ("list", grpcurl.lists),
                ("describe", grpcurl.describes),
                ("call", grpcurl.calls),
                ("health Check", grpcurl.checks_health),
                ("health Watch", grpcurl.watches_health),
            ):
                suite.test(f"grpcurl, {security_name(tls)}: {name}", check)


if __name__ == "__main__":
    main(tests)
