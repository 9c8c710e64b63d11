#!/usr/bin/env python3
"""Calls of all four kinds pass through nginx's grpc_pass to a Shunt server."""

import contextlib
from collections.abc import Iterator

from ends import Grpcio, run_case_from_bare_address, shunt_client, shunt_server
from suite import LOOPBACK, Suite, Tls, free_ports, main, security_name

SHUNT_CASES = ("large_unary", "client_streaming", "server_streaming", "ping_pong")
SHUNT_CASES_OF_METADATA = ("custom_metadata", "special_status_message", "unimplemented_service")
GRPCIO_CASES = "unary,client_streaming,server_streaming,ping_pong,metadata,status,compressed"


def listening(port: int, tls: Tls | None) -> str:
    if not tls:
        return f"listen {LOOPBACK}:{port} http2;"
    return f"""
        listen {LOOPBACK}:{port} ssl http2;
        ssl_protocols TLSv1.3;
        ssl_certificate {tls.cert};
        ssl_certificate_key {tls.key};"""


def passing(port: int, tls: Tls | None) -> str:
    if not tls:
        return f"grpc_pass grpc://{LOOPBACK}:{port};"
    return f"""
        grpc_pass grpcs://{LOOPBACK}:{port};
        grpc_ssl_protocols TLSv1.3;
        grpc_ssl_verify on;
        grpc_ssl_name {tls.name};
        grpc_ssl_trusted_certificate {tls.ca};
        grpc_ssl_certificate {tls.client_cert};
        grpc_ssl_certificate_key {tls.client_key};"""


@contextlib.contextmanager
def nginx(suite: Suite, front: Tls | None, upstream: int, back: Tls | None) -> Iterator[int]:
    """One process in the foreground, with all its files in the scratch folder. Gives its port."""
    port, file = free_ports(), suite.new_file()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    file.write_text(
        f"""
        daemon off;
        master_process off;
        pid {file}.pid;
        events {{}}
        http {{
            access_log off;
            client_max_body_size 0;
            {" ".join(f"{kind}_temp_path {file}.{kind};" for kind in kinds)}
            server {{
                {listening(port, front)}
                location / {{ {passing(upstream, back)} }}
            }}
        }}"""
    )
    with suite.serving(port, suite.peers / "nginx", "-e", "stderr", "-c", file):
        yield port


def test_route(suite: Suite, grpcio: Grpcio | None, front: Tls | None, back: Tls | None) -> None:
    route = f"{security_name(front)} to nginx, {security_name(back)} to Shunt"
    client = shunt_client(suite, front)
    with shunt_server(suite, back) as server, nginx(suite, front, server.port, back) as port:
        for case in (*SHUNT_CASES, *SHUNT_CASES_OF_METADATA):
            name = f"Shunt from a bare address, {route}: {case}"
            suite.test(name, run_case_from_bare_address, client, server, case, port)
        if grpcio:
            name = f"grpcio, {route}: {GRPCIO_CASES}"
            suite.test(name, grpcio.client(front).run, port, GRPCIO_CASES)


def tests(suite: Suite) -> None:
    if not suite.has_peer("nginx", "nginx"):
        return
    grpcio = Grpcio(suite) if suite.has_peer("env", "grpcio through nginx") else None
    mutual = suite.make_certificates()
    for front, back in ((None, None), (None, mutual), (mutual.one_way(), mutual)):
        test_route(suite, grpcio, front, back)


if __name__ == "__main__":
    main(tests)
