"""Shunt in the shape of grpc.aio. It runs on the event loop, with no thread of its own."""

from .._server.handlers import ServerInterceptor
from ._call import (Call, RpcContext, StreamStreamCall, StreamUnaryCall, UnaryStreamCall,
                    UnaryUnaryCall)
from ._channel import (Channel, StreamStreamMultiCallable, StreamUnaryMultiCallable,
                       UnaryStreamMultiCallable, UnaryUnaryMultiCallable, insecure_channel,
                       secure_channel)
from ._context import Bulk, ServicerContext
from ._interceptors import (ClientCallDetails, ClientInterceptor,
                            InterceptedCall as InterceptedUnaryUnaryCall,
                            StreamStreamClientInterceptor, StreamUnaryClientInterceptor,
                            UnaryStreamClientInterceptor, UnaryUnaryClientInterceptor)
from ._server import Server, server
from ._types import EOF, AbortError, AioRpcError, BaseError, InternalError, Metadata, UsageError

__all__ = [
    "AbortError", "AioRpcError", "BaseError", "Bulk", "Call", "Channel", "ClientCallDetails",
    "ClientInterceptor", "EOF", "InterceptedUnaryUnaryCall", "InternalError", "Metadata",
    "RpcContext", "Server", "ServerInterceptor", "ServicerContext", "StreamStreamCall",
    "StreamStreamClientInterceptor", "StreamStreamMultiCallable", "StreamUnaryCall",
    "StreamUnaryClientInterceptor", "StreamUnaryMultiCallable", "UnaryStreamCall",
    "UnaryStreamClientInterceptor", "UnaryStreamMultiCallable", "UnaryUnaryCall",
    "UnaryUnaryClientInterceptor", "UnaryUnaryMultiCallable", "UsageError", "init_grpc_aio",
    "insecure_channel", "secure_channel", "server", "shutdown_grpc_aio",
]


def init_grpc_aio() -> None:
    """Shunt has nothing to set up."""


def shutdown_grpc_aio() -> None:
    """Shunt has nothing to take down."""
