"""The library's methods, made from the descriptors that the program's _pb2 files have loaded."""

import functools
import importlib
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import _core

# grpcio's word for each kind of call, by its flags.
KINDS = {0: "unary_unary", _core.SERVER_STREAMS: "unary_stream",
         _core.CLIENT_STREAMS: "stream_unary",
         _core.CLIENT_STREAMS | _core.SERVER_STREAMS: "stream_stream"}

_TYPE_BYTES = 12
_LABEL_REPEATED = 3


class Field(NamedTuple):
    """A bulk field. `index` is its place among them."""

    index: int  # type: ignore[assignment]
    is_repeated: bool


Fields = dict[str, Field]


@dataclass(frozen=True)
class Method:
    """Every bytes field of what an end sends can be bulk; of what it receives, those it names."""

    core: _core.Method
    sent: Fields
    received: Fields


def flags_of(client_streams: bool, server_streams: bool) -> int:
    return _core.CLIENT_STREAMS * bool(client_streams) | _core.SERVER_STREAMS * bool(server_streams)


def find_service(name: str) -> Any:
    """Its descriptor, or None."""
    pools = sys.modules.get("google.protobuf.descriptor_pool")  # plain bytes need no protobuf
    try:
        return pools and pools.Default().FindServiceByName(name)
    except KeyError:
        return None


def _find_method(name: str, flags: int) -> Any:
    service_name, _, method_name = name.rpartition("/")
    service = find_service(service_name)
    method = service.methods_by_name.get(method_name) if service else None
    return method if method and flags_of_descriptor(method) == flags else None


@functools.cache
def _parse(file: Any) -> Any:
    descriptors = importlib.import_module("google.protobuf.descriptor_pb2")
    return descriptors.FileDescriptorProto.FromString(file.serialized_pb)


def flags_of_descriptor(method: Any) -> int:
    # Older versions of protobuf do not show this on a method's descriptor.
    service = method.containing_service
    described = _parse(service.file).service[service.index].method[method.index]
    return flags_of(described.client_streaming, described.server_streaming)


@functools.cache
def _add_file(file: Any) -> None:
    for dependency in file.dependencies:
        _add_file(dependency)
    _core.add_file(file.serialized_pb)


def _is_repeated(field: Any) -> bool:
    return bool(field.is_repeated if hasattr(field, "is_repeated")
                else field.label == _LABEL_REPEATED)


def _number(fields: list[Any]) -> Fields:
    fields = sorted(fields, key=lambda field: int(field.number))
    return {field.name: Field(index, _is_repeated(field)) for index, field in enumerate(fields)}


def _is_marked(field: Any) -> bool:
    return any(option.full_name == "shunt.bulk" and value
               for option, value in field.GetOptions().ListFields())


def _sendable(message: Any) -> Fields:
    fields = [field for field in message.fields if field.type == _TYPE_BYTES]
    fields.sort(key=lambda field: not _is_marked(field))
    return _number(fields[:_core.BULK_FIELDS_MAX])


def _chosen(message: Any, names: frozenset[str]) -> Fields:
    for name in names:
        field = message.fields_by_name.get(name)
        if field is None or field.type != _TYPE_BYTES:
            raise ValueError(f"{message.full_name} has no bytes field called {name!r}")
    return _number([message.fields_by_name[name] for name in names])


_methods: dict[object, Method] = {}


def get_method(name: str, flags: int, is_server: bool, received: frozenset[str]) -> Method:
    """`name` is like "kv.Store/Put". Each is made once, since the library never frees one."""
    descriptor = _find_method(name, flags)
    key = (name, flags, is_server, received, descriptor is None)
    if key not in _methods:
        _methods.setdefault(key, _describe(descriptor, name, is_server, received) if descriptor
                            else _raw(name, flags, received))
    return _methods[key]


def _raw(name: str, flags: int, received: frozenset[str]) -> Method:
    if received:
        raise ValueError(f"bulk needs the descriptor of {name}; import its _pb2 module")
    return Method(_core.raw_method(name, flags), {}, {})


def _describe(descriptor: Any, name: str, is_server: bool, names: frozenset[str]) -> Method:
    _add_file(descriptor.containing_service.file)
    if is_server:
        sent, received = _sendable(descriptor.output_type), _chosen(descriptor.input_type, names)
        return Method(_core.method(name, ",".join(received), ",".join(sent)), sent, received)
    sent, received = _sendable(descriptor.input_type), _chosen(descriptor.output_type, names)
    return Method(_core.method(name, ",".join(sent), ",".join(received)), sent, received)
