"""The names of grpcio that Shunt lacks, each with what to do instead."""

_USE_TLS = "use TLS or a pre-shared key"
_USE_PROTOC = "generate _pb2 files with protoc"
_USE_FILES = "name the files in SHUNT_CERT_FILE and SHUNT_KEY_FILE, which Shunt reloads"
_USE_UNIX = "use a unix: address, and context.auth_context()"

REMEDIES = {
    "alts_channel_credentials": _USE_TLS,
    "alts_server_credentials": _USE_TLS,
    "compute_engine_channel_credentials": _USE_TLS,
    "xds_channel_credentials": _USE_TLS,
    "xds_server_credentials": _USE_TLS,
    "dynamic_ssl_server_credentials": _USE_FILES,
    "ssl_server_certificate_configuration": _USE_FILES,
    "ServerCertificateConfiguration": _USE_FILES,
    "local_channel_credentials": _USE_UNIX,
    "local_server_credentials": _USE_UNIX,
    "LocalConnectionType": _USE_UNIX,
    "protos": _USE_PROTOC,
    "services": _USE_PROTOC,
    "protos_and_services": _USE_PROTOC,
    "experimental": "use a channel and a stub",
}


def refuse(name: str) -> AttributeError:
    """It is an AttributeError, so that hasattr() and inspection work."""
    if name in REMEDIES:
        return AttributeError(f"Shunt does not support grpc.{name}; {REMEDIES[name]}")
    return AttributeError(f"module 'shunt' has no attribute {name!r}")
