"""shunt/options.proto, which a _pb2 file imports if it marks a field (shunt.bulk).

Code from protoc loads only on some versions of protobuf, so this builds the descriptor itself.
"""

import importlib

descriptor_pb2 = importlib.import_module("google.protobuf.descriptor_pb2")
descriptor_pool = importlib.import_module("google.protobuf.descriptor_pool")

BULK_FIELD_NUMBER = 74868

_FIELD = descriptor_pb2.FieldDescriptorProto
_FILE = descriptor_pb2.FileDescriptorProto(
    name="shunt/options.proto", package="shunt", syntax="proto3",
    dependency=["google/protobuf/descriptor.proto"],
    extension=[_FIELD(name="bulk", number=BULK_FIELD_NUMBER, label=_FIELD.LABEL_OPTIONAL,
                      type=_FIELD.TYPE_BOOL, extendee=".google.protobuf.FieldOptions")])

DESCRIPTOR = descriptor_pool.Default().AddSerializedFile(_FILE.SerializeToString())
bulk = DESCRIPTOR.extensions_by_name["bulk"]
