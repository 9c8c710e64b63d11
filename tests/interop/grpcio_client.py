"""An interop client on grpcio, with the flags of client.c. Commas separate several cases."""

import argparse
import contextlib
import queue
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc  # type: ignore
import interop_pb2  # type: ignore
import interop_pb2_grpc  # type: ignore

from suite import CLIENT_NAME, Failure, require, require_equal

HEADER = ("x-grpc-test-echo-initial", "a value")
TRAILER = ("x-grpc-test-echo-trailing-bin", b"\x00\xff,\n")
# The last exceeds every first window of flow control.
SIZES = [0, 9, 70_000, 1 << 20]


def filler(size: int) -> dict[str, bytes]:
    return {"zeros": bytes(size)}


def require_filler(reply: Any, size: int) -> None:
    require(reply.filler.zeros == bytes(size), f"a reply is not {size} zeros")


@contextlib.contextmanager
def failing(code: str, text: str | None = None) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        require(error.code().name == code, f"{error} instead of {code}")
        require(text in (None, error.details()), f"{error} instead of {text!r}")
    else:
        raise Failure(f"a call succeeded instead of giving {code}")


class Duplex:
    def __init__(self, stub: Any, **options: object) -> None:
        self.requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.call = stub.FullDuplexCall(iter(self.requests.get, None), **options)

    def exchange(self, size: int) -> None:
        self.requests.put(interop_pb2.StreamRequest(filler=filler(size), replies=[{"size": size}]))
        require_filler(next(self.call), size)

    def finish(self) -> None:
        self.requests.put(None)
        require_equal(list(self.call), [])


class Cases:
    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self.stub = interop_pb2_grpc.TestServiceStub(channel)

    def unary(self) -> None:
        for size in SIZES:
            request = interop_pb2.UnaryRequest(filler=filler(size), reply_size=size)
            require_filler(self.stub.UnaryCall(request), size)

    def client_streaming(self) -> None:
        parts = (interop_pb2.Part(filler=filler(size)) for size in SIZES)
        require_equal(self.stub.StreamingInputCall(parts).size, sum(SIZES))

    def server_streaming(self) -> None:
        sizes = SIZES * 8
        request = interop_pb2.StreamRequest(replies=[{"size": size} for size in sizes])
        for reply, size in zip(self.stub.StreamingOutputCall(request), sizes, strict=True):
            require_filler(reply, size)

    def ping_pong(self) -> None:
        duplex = Duplex(self.stub)
        for size in SIZES:
            duplex.exchange(size)
        duplex.finish()

    def metadata(self) -> None:
        request = interop_pb2.UnaryRequest()
        _, call = self.stub.UnaryCall.with_call(request, metadata=[HEADER, TRAILER])
        require(HEADER in call.initial_metadata(), f"the headers are {call.initial_metadata()}")
        require(TRAILER in call.trailing_metadata(), f"the trailers are {call.trailing_metadata()}")

    def early_headers(self) -> None:
        duplex = Duplex(self.stub, metadata=[HEADER])
        require_equal(list(duplex.call.initial_metadata()), [HEADER])
        duplex.finish()

    def status(self) -> None:
        text = " 100% \t\r\n☺ 😈 "
        with failing("ABORTED", text):
            self.stub.UnaryCall(interop_pb2.UnaryRequest(ending={"code": 10, "text": text}))

    def unimplemented(self) -> None:
        for stub in (self.stub, interop_pb2_grpc.UnimplementedServiceStub(self.channel)):
            with failing("UNIMPLEMENTED"):
                stub.UnimplementedCall(interop_pb2.Nothing())

    def compressed(self) -> None:
        request = interop_pb2.UnaryRequest(filler=filler(300_000), is_compressed={"is_set": True})
        with failing("INVALID_ARGUMENT"):
            self.stub.UnaryCall(request)
        for compression in (grpc.Compression.Gzip, grpc.Compression.Deflate):
            self.stub.UnaryCall(request, compression=compression)
            parts = (interop_pb2.Part(filler=filler(size)) for size in SIZES)
            total = self.stub.StreamingInputCall(parts, compression=compression)
            require_equal(total.size, sum(SIZES))

    def cancel(self) -> None:
        duplex = Duplex(self.stub)
        duplex.exchange(9)
        duplex.call.cancel()
        duplex.requests.put(None)
        self.stub.EmptyCall(interop_pb2.Nothing())  # so the server has read the cancel

    def deadline(self) -> None:
        duplex = Duplex(self.stub, timeout=0.25)
        with failing("DEADLINE_EXCEEDED"):
            next(duplex.call)
        duplex.requests.put(None)

    def peer_identity(self) -> None:
        reply = self.stub.UnaryCall(interop_pb2.UnaryRequest(wants_identity=True))
        require_equal(reply.identity, CLIENT_NAME)

    def refused(self) -> None:
        with failing("UNAVAILABLE"):
            self.stub.EmptyCall(interop_pb2.Nothing(), timeout=10)


def open_channel(flags: argparse.Namespace) -> Any:
    address = f"{flags.server_host}:{flags.server_port}"
    if flags.use_tls != "true":
        return grpc.insecure_channel(address)
    credentials = grpc.ssl_channel_credentials(flags.ca_file, flags.key_file, flags.cert_file)
    options = [("grpc.ssl_target_name_override", flags.server_host_override)]
    return grpc.secure_channel(address, credentials, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("server_host", "server_port", "test_case"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("use_tls", "use_test_ca", "server_host_override"):
        parser.add_argument(f"--{name}")
    for name in ("ca_file", "cert_file", "key_file"):
        parser.add_argument(f"--{name}", type=lambda path: Path(path).read_bytes())
    flags = parser.parse_args()
    with open_channel(flags) as channel:
        for case in flags.test_case.split(","):
            getattr(Cases(channel), case)()


if __name__ == "__main__":
    main()
