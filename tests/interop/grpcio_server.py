"""The interop server on grpcio, with health and reflection, and with the flags of server.c."""

import argparse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc  # type: ignore
import health_pb2  # type: ignore
import health_pb2_grpc  # type: ignore
import interop_pb2  # type: ignore
import interop_pb2_grpc  # type: ignore
import reflection_pb2  # type: ignore
import reflection_pb2_grpc  # type: ignore

SERVICE = "grpc.testing.TestService"


def echo_metadata(context: Any) -> None:
    def pairs(key: str) -> list[Any]:
        return [pair for pair in context.invocation_metadata() if pair.key == key]

    if headers := pairs("x-grpc-test-echo-initial"):
        context.send_initial_metadata(headers)
    context.set_trailing_metadata(pairs("x-grpc-test-echo-trailing-bin"))


def end_if_asked(request: Any, context: Any) -> None:
    for code in grpc.StatusCode:
        if code.value[0] == request.ending.code != 0:
            context.abort(code, request.ending.text)


class TestService:
    def EmptyCall(self, request: Any, context: Any) -> Any:
        return request

    def UnaryCall(self, request: Any, context: Any) -> Any:
        echo_metadata(context)
        end_if_asked(request, context)
        if request.compress_reply.is_set:
            context.set_compression(grpc.Compression.Gzip)
        identity = context.peer_identities()[0] if request.wants_identity else b""
        filler = {"zeros": bytes(request.reply_size)}
        return interop_pb2.UnaryReply(filler=filler, identity=identity.decode())

    def StreamingInputCall(self, parts: Iterator[Any], context: Any) -> Any:
        return interop_pb2.Total(size=sum(len(part.filler.zeros) for part in parts))

    def StreamingOutputCall(self, request: Any, context: Any) -> Iterator[Any]:
        end_if_asked(request, context)
        for wanted in request.replies:
            yield interop_pb2.StreamReply(filler={"zeros": bytes(wanted.size)})

    def FullDuplexCall(self, requests: Iterator[Any], context: Any) -> Iterator[Any]:
        echo_metadata(context)
        for request in requests:
            yield from self.StreamingOutputCall(request, context)

    def UnimplementedCall(self, request: Any, context: Any) -> None:
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "this method has no handler")


class Health:
    STATES = {"": "SERVING", SERVICE: "SERVING", "resting.Service": "NOT_SERVING"}

    def Check(self, request: Any, context: Any) -> Any:
        if request.service not in self.STATES:
            context.abort(grpc.StatusCode.NOT_FOUND, "there is no such service")
        return health_pb2.HealthCheckResponse(status=self.STATES[request.service])

    def Watch(self, request: Any, context: Any) -> Iterator[Any]:
        yield self.Check(request, context)


class Reflection:
    """Under v1alpha only, as grpcio's own add-on is."""

    def ServerReflectionInfo(self, requests: Iterator[Any], context: Any) -> Iterator[Any]:
        for request in requests:
            answer = self.answer(request)
            yield reflection_pb2.ServerReflectionResponse(original_request=request, **answer)

    def answer(self, request: Any) -> dict[str, object]:
        pool = interop_pb2.DESCRIPTOR.pool
        if request.HasField("list_services"):
            return {"list_services_response": {"service": [{"name": SERVICE}]}}
        try:
            if request.HasField("file_by_filename"):
                file = pool.FindFileByName(request.file_by_filename)
            else:
                file = pool.FindFileContainingSymbol(request.file_containing_symbol)
        except KeyError:
            return {"error_response": {"error_code": grpc.StatusCode.NOT_FOUND.value[0]}}
        return {"file_descriptor_response": {"file_descriptor_proto": [file.serialized_pb]}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--use_tls", choices=("true", "false"))
    parser.add_argument("--without_reflection", action="store_true")
    for name in ("tls_cert_file", "tls_key_file", "ca_file"):
        parser.add_argument(f"--{name}", type=lambda path: Path(path).read_bytes())
    flags = parser.parse_args()

    server = grpc.server(ThreadPoolExecutor(8))
    interop_pb2_grpc.add_TestServiceServicer_to_server(TestService(), server)
    health_pb2_grpc.add_HealthServicer_to_server(Health(), server)
    if not flags.without_reflection:
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(Reflection(), server)
    address = f"127.0.0.1:{flags.port}"
    if flags.use_tls == "true":
        own = [(flags.tls_key_file, flags.tls_cert_file)]
        credentials = grpc.ssl_server_credentials(own, flags.ca_file, bool(flags.ca_file))
        server.add_secure_port(address, credentials)
    else:
        server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
