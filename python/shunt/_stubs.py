"""Stubs and servicers from a _pb2 file's descriptors, for programs without _pb2_grpc files."""

import importlib
import types
from typing import Any

from ._base import schema
from ._server import handlers


def _descriptor_of(service: Any) -> Any:
    found = schema.find_service(service) if isinstance(service, str) else service
    if not found:
        raise ValueError(f"there is no service called {service!r}; import its _pb2 module, and "
                         "name it with its package, as in 'kv.Store'")
    return found


def _class_of(message: Any) -> Any:
    message_factory = importlib.import_module("google.protobuf.message_factory")
    if hasattr(message_factory, "GetMessageClass"):  # since protobuf 4.22
        return message_factory.GetMessageClass(message)
    return message._concrete_class


def stub(channel: Any, service: Any) -> Any:
    """A stub for a service, given by its full name or its descriptor, on either kind of channel."""
    service, methods = _descriptor_of(service), {}
    for method in service.methods:
        make = getattr(channel, schema.KINDS[schema.flags_of_descriptor(method)])
        methods[method.name] = make(f"/{service.full_name}/{method.name}",
                                    _class_of(method.input_type).SerializeToString,
                                    _class_of(method.output_type).FromString)
    return types.SimpleNamespace(**methods)


def add_servicer(servicer: object, server: Any, service: Any) -> None:
    """Serves the servicer's methods of the same names. The service's others are UNIMPLEMENTED."""
    service, by_name = _descriptor_of(service), {}
    for method in service.methods:
        if behavior := getattr(servicer, method.name, None):
            make = getattr(handlers, f"{schema.KINDS[schema.flags_of_descriptor(method)]}"
                                     "_rpc_method_handler")
            by_name[method.name] = make(behavior, _class_of(method.input_type).FromString,
                                        _class_of(method.output_type).SerializeToString)
    if not by_name:
        raise ValueError(f"{servicer!r} has none of the methods of {service.full_name}")
    server.add_registered_method_handlers(service.full_name, by_name)
