"""How a server finds the code for a method."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from .._base.metadata import Metadata
from .._messages.incoming import Deserializer
from .._messages.outgoing import Serializer

Behavior = Callable[[Any, Any], Any]
F = TypeVar("F", bound=Callable[..., Any])


class RpcMethodHandler:
    """A server takes any object with these attributes, and so grpcio's too."""

    request_streaming: bool
    response_streaming: bool
    request_deserializer: Deserializer
    response_serializer: Serializer
    unary_unary: Behavior | None
    unary_stream: Behavior | None
    stream_unary: Behavior | None
    stream_stream: Behavior | None


class _Fields(NamedTuple):
    request_streaming: bool
    response_streaming: bool
    request_deserializer: Deserializer
    response_serializer: Serializer
    unary_unary: Behavior | None = None
    unary_stream: Behavior | None = None
    stream_unary: Behavior | None = None
    stream_stream: Behavior | None = None


class _Handler(_Fields, RpcMethodHandler):
    pass


def behavior_of(handler: RpcMethodHandler) -> Any:
    if handler.request_streaming:
        return handler.stream_stream if handler.response_streaming else handler.stream_unary
    return handler.unary_stream if handler.response_streaming else handler.unary_unary


def unary_unary_rpc_method_handler(behavior: Behavior, request_deserializer: Deserializer = None,
                                   response_serializer: Serializer = None) -> RpcMethodHandler:
    return _Handler(False, False, request_deserializer, response_serializer, unary_unary=behavior)


def unary_stream_rpc_method_handler(behavior: Behavior, request_deserializer: Deserializer = None,
                                    response_serializer: Serializer = None) -> RpcMethodHandler:
    return _Handler(False, True, request_deserializer, response_serializer, unary_stream=behavior)


def stream_unary_rpc_method_handler(behavior: Behavior, request_deserializer: Deserializer = None,
                                    response_serializer: Serializer = None) -> RpcMethodHandler:
    return _Handler(True, False, request_deserializer, response_serializer, stream_unary=behavior)


def stream_stream_rpc_method_handler(behavior: Behavior, request_deserializer: Deserializer = None,
                                     response_serializer: Serializer = None) -> RpcMethodHandler:
    return _Handler(True, True, request_deserializer, response_serializer, stream_stream=behavior)


def bulk(*fields: str) -> Callable[[F], F]:
    """Marks a handler: these bytes fields of its requests come by `context.bulk()` instead."""
    if not fields or not all(isinstance(field, str) for field in fields):
        raise TypeError('shunt.bulk takes the names of fields, as in @shunt.bulk("value")')

    def mark(behavior: F) -> F:
        setattr(behavior, "_shunt_bulk", bulk_fields_of(behavior) | frozenset(fields))
        return behavior

    return mark


def bulk_fields_of(behavior: object) -> frozenset[str]:
    return getattr(behavior, "_shunt_bulk", frozenset())


class HandlerCallDetails:
    """What is known of a call before its handler is."""

    method: str
    invocation_metadata: Metadata


class GenericRpcHandler(abc.ABC):
    @abc.abstractmethod
    def service(self, handler_call_details: HandlerCallDetails) -> RpcMethodHandler | None:
        """The handler for this call, or None to leave it to others."""


class ServiceRpcHandler(GenericRpcHandler):
    @abc.abstractmethod
    def service_name(self) -> str:
        """Such as "kv.Store"."""


class ServiceTable(ServiceRpcHandler):
    def __init__(self, service: str, handlers: Mapping[str, RpcMethodHandler]) -> None:
        self._service = service
        self.handlers = {f"/{service}/{name}": handler for name, handler in handlers.items()}

    def service_name(self) -> str:
        return self._service

    def service(self, handler_call_details: HandlerCallDetails) -> RpcMethodHandler | None:
        return self.handlers.get(handler_call_details.method)


def method_handlers_generic_handler(
        service: str, method_handlers: Mapping[str, RpcMethodHandler]) -> ServiceRpcHandler:
    """Serves the methods of one service, by their short names."""
    return ServiceTable(service, method_handlers)


class ServerInterceptor(abc.ABC):
    @abc.abstractmethod
    def intercept_service(self, continuation: Callable[[HandlerCallDetails], Any],
                          handler_call_details: HandlerCallDetails) -> Any:
        """Gives the handler for a call, or None. In shunt.aio it is a coroutine."""
