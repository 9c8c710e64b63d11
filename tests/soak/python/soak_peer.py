"""soak_peer.py blocking|aio|grpcio client|server DESCRIPTOR ROLE SEED: a peer of the soak."""

import asyncio
import os
import signal
import sys
import threading
import traceback

import grpc  # type: ignore

import shunt
import soak_aio
import soak_blocking
from soak_state import lib


def fail(error: threading.ExceptHookArgs) -> None:
    traceback.print_exception(error.exc_value)
    os._exit(1)


def main(program: str, end: str, *numbers: str) -> None:
    lib.peer_attach(*map(int, numbers))
    threading.excepthook = fail
    signal.signal(signal.SIGTERM, lambda *_: lib.peer_leave())
    if program == "aio":
        asyncio.run(soak_aio.run_client() if end == "client" else soak_aio.run_server())
    else:
        run = soak_blocking.run_client if end == "client" else soak_blocking.run_server
        run(grpc if program == "grpcio" else shunt)


if __name__ == "__main__":
    main(*sys.argv[1:])
