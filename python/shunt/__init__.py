"""RPC over shared memory, RDMA and TCP, in the shape of grpcio: `import shunt as grpc`.

Beyond grpcio it has bulk, which moves arrays and tensors beside a message with no copy. The
manual's page on Python says how, and lists what of grpcio is not supported.
"""

from typing import TYPE_CHECKING

from . import _core, _unsupported, aio
from ._base.credentials import (AuthMetadataContext, AuthMetadataPlugin, AuthMetadataPluginCallback,
                                CallCredentials, ChannelCredentials, ServerCredentials,
                                access_token_call_credentials, composite_call_credentials,
                                composite_channel_credentials, insecure_server_credentials,
                                metadata_call_credentials, psk_channel_credentials,
                                psk_server_credentials, ssl_channel_credentials,
                                ssl_server_credentials)
from ._base.status import (ChannelConnectivity, Compression, FutureCancelledError,
                           FutureTimeoutError, RpcError, StatusCode, UnsupportedError)
from ._client.channel import Channel, channel_ready_future, insecure_channel, secure_channel
from ._client.interceptors import (ClientCallDetails, StreamStreamClientInterceptor,
                                   StreamUnaryClientInterceptor, UnaryStreamClientInterceptor,
                                   UnaryUnaryClientInterceptor, intercept_channel)
from ._client.interfaces import Call, Future, RpcContext
from ._client.multicallable import (StreamStreamMultiCallable, StreamUnaryMultiCallable,
                                    UnaryStreamMultiCallable, UnaryUnaryMultiCallable)
from ._messages.memory import Buffer, Pages, empty
from ._messages.outgoing import WithBulk, with_bulk
from ._server.bulk import Bulk
from ._server.handlers import (GenericRpcHandler, HandlerCallDetails, RpcMethodHandler,
                               ServerInterceptor, ServiceRpcHandler, bulk,
                               method_handlers_generic_handler, stream_stream_rpc_method_handler,
                               stream_unary_rpc_method_handler, unary_stream_rpc_method_handler,
                               unary_unary_rpc_method_handler)
from ._server.server import Server, server
from ._server.serving import ServicerContext, Status
from ._stubs import add_servicer, stub

__all__ = [
    "AuthMetadataContext", "AuthMetadataPlugin", "AuthMetadataPluginCallback", "Buffer", "Bulk",
    "Call", "CallCredentials", "Channel", "ChannelConnectivity", "ChannelCredentials",
    "ClientCallDetails", "Compression", "Future", "FutureCancelledError", "FutureTimeoutError",
    "GenericRpcHandler", "HandlerCallDetails", "Pages", "RpcContext", "RpcError",
    "RpcMethodHandler", "Server", "ServerCredentials", "ServerInterceptor", "ServiceRpcHandler",
    "ServicerContext", "Status", "StatusCode", "StreamStreamClientInterceptor",
    "StreamStreamMultiCallable", "StreamUnaryClientInterceptor", "StreamUnaryMultiCallable",
    "UnaryStreamClientInterceptor", "UnaryStreamMultiCallable", "UnaryUnaryClientInterceptor",
    "UnaryUnaryMultiCallable", "UnsupportedError", "WithBulk",
    "access_token_call_credentials", "add_servicer", "aio", "bulk", "channel_ready_future",
    "composite_call_credentials", "composite_channel_credentials", "empty", "insecure_channel",
    "insecure_server_credentials", "intercept_channel", "metadata_call_credentials",
    "method_handlers_generic_handler", "psk_channel_credentials", "psk_server_credentials",
    "secure_channel", "server", "ssl_channel_credentials", "ssl_server_credentials",
    "stream_stream_rpc_method_handler", "stream_unary_rpc_method_handler", "stub",
    "unary_stream_rpc_method_handler", "unary_unary_rpc_method_handler", "with_bulk",
]

__version__ = _core.VERSION

if not TYPE_CHECKING:
    def __getattr__(name: str) -> object:
        raise _unsupported.refuse(name)
