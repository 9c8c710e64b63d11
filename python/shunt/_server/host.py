"""The part of a server that both interfaces share: its ports and its handlers."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .. import _core
from .._base import log, options, schema
from .._base.credentials import ServerCredentials, check_type
from .._base.metadata import Metadata
from .._base.status import Error, UnsupportedError, refuse_compression
from . import handlers
from .handlers import GenericRpcHandler, RpcMethodHandler


class CallDetails(NamedTuple):
    method: str
    invocation_metadata: Metadata


def _known_methods(generic: Any) -> dict[str, RpcMethodHandler]:
    """What a generic handler is seen to serve. Its other methods go by the library's fallback."""
    if isinstance(generic, handlers.ServiceTable):
        return generic.handlers
    service = hasattr(generic, "service_name") and schema.find_service(generic.service_name())
    paths = [f"/{service.full_name}/{method.name}" for method in service.methods] if service else []
    return {path: handler for path in paths if (handler := generic.service(CallDetails(path, ())))}


class Host:
    """The library has one set of credentials for a server, so each set has a server here."""

    def __init__(self, get_hub: Callable[[], _core.Hub], given: options.OptionsLike | None,
                 maximum_concurrent_rpcs: int | None, compression: object, xds: bool) -> None:
        refuse_compression(compression)
        if xds:
            raise UnsupportedError("Shunt does not support xds")
        self._get_hub, self.options = get_hub, options.parse(given)
        self._open_max = sys.maxsize if maximum_concurrent_rpcs is None else maximum_concurrent_rpcs
        self._generic: list[GenericRpcHandler] = []
        self._health: dict[str, bool] = {}
        self.registered: dict[str, RpcMethodHandler] = {}  # by path, as "/kv.Store/Put"
        self.methods: dict[str, schema.Method] = {}  # by name, as "kv.Store/Put"
        self.servers: dict[ServerCredentials, _core.Server] = {}
        self.is_started = False

    def _note_methods(self, found: Mapping[str, RpcMethodHandler], replaces: bool) -> None:
        for path, handler in found.items():
            fields = handlers.bulk_fields_of(handlers.behavior_of(handler))
            if self.is_started and fields:
                raise UnsupportedError(f"{path} takes bulk, so add it before the server starts")
            if not self.is_started and (replaces or path[1:] not in self.methods):
                flags = schema.flags_of(handler.request_streaming, handler.response_streaming)
                self.methods[path[1:]] = schema.get_method(path[1:], flags, True, fields)

    def add_generic(self, generic_handlers: Iterable[GenericRpcHandler]) -> None:
        for generic in generic_handlers:
            if not hasattr(generic, "service"):
                raise AttributeError(f"{generic!r} is no GenericRpcHandler: it has no service()")
            self._note_methods(_known_methods(generic), False)
            self._generic.append(generic)

    def add_registered(self, service: str, by_name: Mapping[str, RpcMethodHandler]) -> None:
        found = handlers.ServiceTable(service, by_name).handlers
        self._note_methods(found, True)
        self.registered.update(found)

    def find(self, details: Any) -> RpcMethodHandler | None:
        if handler := self.registered.get(details.method):
            return handler
        for generic in self._generic:
            if (handler := generic.service(details)) is not None:
                return handler
        return None

    def _server_for(self, keys: ServerCredentials) -> _core.Server:
        log.follow_logger()
        return self.servers.get(keys) or _core.Server(
            self._get_hub(), keys.secrets(), self.options.max_message, self.options.max_streams,
            self._open_max)

    def add_port(self, address: str, keys: ServerCredentials) -> int:
        check_type(keys, ServerCredentials)
        if self.is_started:
            raise RuntimeError("add every port before the server starts")
        try:
            server = self._server_for(keys)
            bound = server.listen(address)
        except Error as error:
            raise RuntimeError(f"Failed to bind to address {address}: {error.details()}") from None
        self.servers[keys] = server
        return 1 if "unix:" in bound else int(bound.rpartition(":")[2])

    def set_health(self, service: str, is_serving: bool) -> None:
        self._health[service] = is_serving
        for server in self.servers.values() if self.is_started else ():
            try:
                server.set_health(service, is_serving)
            except Error as error:
                raise ValueError(error.details()) from None

    def start(self) -> None:
        if self.is_started:
            raise ValueError("Cannot start already-started server!")
        self.is_started = True
        try:
            for server in self.servers.values():
                for method in self.methods.values():
                    server.add_method(method.core)
        except Error as error:
            raise RuntimeError(error.details()) from None
        for service, is_serving in list(self._health.items()):
            self.set_health(service, is_serving)

    def stop(self, grace: float | None) -> None:
        for server in self.servers.values():
            server.stop(grace or 0)


class BaseServer:
    def __init__(self, host: Host, generic_handlers: Iterable[GenericRpcHandler] | None) -> None:
        self._host = host
        host.add_generic(generic_handlers or ())

    def add_generic_rpc_handlers(self, generic_rpc_handlers: Iterable[GenericRpcHandler]) -> None:
        """They are asked in turn for each call."""
        self._host.add_generic(generic_rpc_handlers)

    def add_registered_method_handlers(self, service_name: str,
                                       method_handlers: Mapping[str, RpcMethodHandler]) -> None:
        """These come before any generic handler."""
        self._host.add_registered(service_name, method_handlers)

    def add_insecure_port(self, address: str) -> int:
        """Listens, and gives the port, or 1 for a unix socket. RuntimeError if it cannot.

        The environment's credentials still apply.
        """
        return self._host.add_port(address, ServerCredentials())

    def add_secure_port(self, address: str, server_credentials: ServerCredentials) -> int:
        """The same, for clients that these credentials admit."""
        return self._host.add_port(address, server_credentials)

    def set_health(self, service: str, is_serving: bool) -> None:
        """Sets what the built-in health service says of a service, or with "" of the server."""
        self._host.set_health(service, is_serving)

    def __reduce__(self) -> Any:
        raise TypeError("a Shunt server cannot be pickled")
