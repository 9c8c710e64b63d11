"""Credentials for channels, servers and calls."""

import abc
import os
import queue
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from .metadata import MetadataLike
from .status import StatusCode, UnsupportedError, failure
from .watch import lock_timeout

Secrets = tuple[bytes | None, bytes | None, bytes | None, bytes | None, str | None, bool]
AuthMetadataPluginCallback = Callable[[MetadataLike | None, BaseException | None], None]


class AuthMetadataContext(NamedTuple):
    service_url: str
    method_name: str


class AuthMetadataPlugin(abc.ABC):
    @abc.abstractmethod
    def __call__(self, context: AuthMetadataContext, callback: AuthMetadataPluginCallback) -> None:
        """Calls `callback(metadata, error)` once, on any thread."""


_Plugin = Callable[[AuthMetadataContext, AuthMetadataPluginCallback], object]


@dataclass(frozen=True)
class CallCredentials:
    """Adds metadata to each call. Only a secure channel takes it."""

    plugins: tuple[_Plugin, ...]


@dataclass(frozen=True)
class _Keys:
    ca: bytes | None = field(default=None, repr=False)
    chain: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)
    psk: bytes | None = field(default=None, repr=False)
    trust_fabric: bool = False

    def secrets(self, server_name: str | None = None) -> Secrets | None:
        """None leaves it to the environment."""
        if self.ca is None and self.chain is None and self.psk is None:
            return None
        return (self.ca, self.chain, self.key, self.psk, server_name, self.trust_fabric)


@dataclass(frozen=True)
class ChannelCredentials(_Keys):
    """What a channel trusts, and what it proves itself with."""

    plugins: tuple[_Plugin, ...] = ()


@dataclass(frozen=True)
class ServerCredentials(_Keys):
    """What a port proves itself with, and whom it admits."""


def check_type(credentials: object, kind: type) -> None:
    if not isinstance(credentials, kind):
        raise TypeError(f"expected a shunt.{kind.__name__}, not {type(credentials)!r}; make it "
                        "with Shunt's function of the same name as grpcio's")


def _system_authorities() -> bytes:
    path = os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH") or \
        ssl.get_default_verify_paths().cafile
    if not path:
        raise FileNotFoundError("this system has no file of authorities; give root_certificates, "
                                "or set SSL_CERT_FILE")
    return Path(path).read_bytes()


def ssl_channel_credentials(root_certificates: bytes | None = None,
                            private_key: bytes | None = None,
                            certificate_chain: bytes | None = None, *,
                            trust_fabric: bool = False) -> ChannelCredentials:
    """All three are PEM. Without `root_certificates` it trusts the system's authorities."""
    authorities = _system_authorities() if root_certificates is None else root_certificates
    return ChannelCredentials(authorities, certificate_chain, private_key,
                              trust_fabric=trust_fabric)


def ssl_server_credentials(private_key_certificate_chain_pairs: Sequence[Sequence[bytes]],
                           root_certificates: bytes | None = None,
                           require_client_auth: bool = False, *,
                           trust_fabric: bool = False) -> ServerCredentials:
    """Takes one pair, in PEM. Clients are asked for certificates only if that is required."""
    if not private_key_certificate_chain_pairs:
        raise ValueError("a server needs a pair of private key and certificate chain")
    if len(private_key_certificate_chain_pairs) > 1:
        raise UnsupportedError("Shunt does not support several certificates on one port")
    if require_client_auth and root_certificates is None:
        raise ValueError("require_client_auth needs root_certificates")
    key, chain = private_key_certificate_chain_pairs[0]
    if not key or not chain:
        raise ValueError("the server's private key or certificate chain is empty")
    return ServerCredentials(root_certificates if require_client_auth else None, chain, key,
                             trust_fabric=trust_fabric)


def psk_channel_credentials(key: bytes, *, trust_fabric: bool = False) -> ChannelCredentials:
    """`key` is what SHUNT_PSK_FILE would hold: a pre-shared key in hex."""
    return ChannelCredentials(psk=bytes(memoryview(key)), trust_fabric=trust_fabric)


def psk_server_credentials(keys: bytes, *, trust_fabric: bool = False) -> ServerCredentials:
    """`keys` is what SHUNT_PSK_FILE would hold: pre-shared keys in hex, one a line."""
    return ServerCredentials(psk=bytes(memoryview(keys)), trust_fabric=trust_fabric)


def insecure_server_credentials() -> ServerCredentials:
    """The environment's credentials still apply."""
    return ServerCredentials()


def metadata_call_credentials(metadata_plugin: _Plugin,
                              name: str | None = None) -> CallCredentials:
    """Asks the plugin before each call."""
    return CallCredentials((metadata_plugin,))


def access_token_call_credentials(access_token: str) -> CallCredentials:
    """Sends the token as `authorization: Bearer ...`."""
    metadata = (("authorization", f"Bearer {access_token}"),)
    return metadata_call_credentials(lambda _, callback: callback(metadata, None))


def composite_call_credentials(*call_credentials: CallCredentials) -> CallCredentials:
    """Sends the metadata of each."""
    for credentials in call_credentials:
        check_type(credentials, CallCredentials)
    return CallCredentials(tuple(plugin for each in call_credentials for plugin in each.plugins))


def composite_channel_credentials(channel_credentials: ChannelCredentials,
                                  *call_credentials: CallCredentials) -> ChannelCredentials:
    """Gives every call on the channel these call credentials."""
    check_type(channel_credentials, ChannelCredentials)
    added = composite_call_credentials(*call_credentials).plugins
    return replace(channel_credentials, plugins=channel_credentials.plugins + added)


def ask(plugin: _Plugin, context: AuthMetadataContext, timeout: float | None) -> MetadataLike:
    """Blocks until the plugin has given its metadata."""
    answers: "queue.SimpleQueue[tuple[MetadataLike | None, BaseException | None]]" = \
        queue.SimpleQueue()
    try:
        plugin(context, lambda metadata, error: answers.put((metadata, error)))
    except Exception as raised:
        answers.put((None, raised))
    try:
        metadata, error = answers.get(timeout=lock_timeout(timeout))
    except queue.Empty:
        raise failure(StatusCode.DEADLINE_EXCEEDED,
                      "the deadline passed before the call credentials gave metadata") from None
    if error is not None:
        raise failure(StatusCode.UNAVAILABLE, f"the call credentials failed: {error}") from error
    return metadata or ()
