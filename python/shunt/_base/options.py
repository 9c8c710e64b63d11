"""grpcio's channel and server options."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .. import _core
from .log import logger
from .status import UnsupportedError

OptionsLike = Iterable[tuple[str, Any]]

_MESSAGE_MAX = 1 << 30

# These tune machinery that Shunt does not have, or that it tunes by itself.
_IDLE_PREFIXES = ("grpc.keepalive_", "grpc.http2.")
_IDLE = {"grpc.enable_retries", "grpc.min_reconnect_backoff_ms", "grpc.optimization_target",
         "grpc.primary_user_agent", "grpc.secondary_user_agent", "grpc.use_local_subchannel_pool"}
_ALWAYS_OFF = {"grpc.enable_http_proxy", "grpc.so_reuseport"}


@dataclass
class Options:
    """A zero leaves the library's setting as it is."""

    max_send: int = 0
    max_receive: int = 0
    max_streams: int = 0
    min_backoff: float = 0
    max_backoff: float = 0
    round_robin: bool = False
    server_name: str | None = None

    @property
    def max_message(self) -> int:
        """The library has one limit for both directions, so a lower one is checked in Python."""
        return max(self.max_send, self.max_receive)


def _size(value: Any) -> int:
    return _MESSAGE_MAX if int(value) < 0 else max(1, min(int(value), _MESSAGE_MAX))


def _is_round_robin(policy: str) -> bool:
    if policy not in ("pick_first", "round_robin"):
        raise UnsupportedError(f"Shunt does not support the load-balancing policy {policy!r}")
    return policy == "round_robin"


def _apply_service_config(options: Options, text: str) -> None:
    for key, value in json.loads(text).items():
        if key == "loadBalancingPolicy":
            options.round_robin = _is_round_robin(value.lower())
        elif key == "loadBalancingConfig":
            options.round_robin = bool(value) and _is_round_robin(next(iter(value[0])))
        else:
            raise UnsupportedError(f"Shunt does not support {key!r} in grpc.service_config")


def _apply(options: Options, key: str, value: Any) -> None:
    if key == "grpc.max_send_message_length":
        options.max_send = _size(value)
    elif key == "grpc.max_receive_message_length":
        options.max_receive = _size(value)
    elif key == "grpc.max_concurrent_streams":
        options.max_streams = int(value)
    elif key == "grpc.initial_reconnect_backoff_ms":
        options.min_backoff = int(value) / 1000
    elif key == "grpc.max_reconnect_backoff_ms":
        options.max_backoff = int(value) / 1000
    elif key == "grpc.ssl_target_name_override":
        options.server_name = value
    elif key == "grpc.lb_policy_name":
        options.round_robin = _is_round_robin(value)
    elif key == "grpc.service_config":
        _apply_service_config(options, value)
    elif key in _IDLE or key.startswith(_IDLE_PREFIXES):
        logger.info("the option %s has no effect in Shunt", key)
    elif key not in _ALWAYS_OFF or int(value):
        raise UnsupportedError(f"Shunt does not support the option {key}={value!r}")


def _complete_limits(options: Options) -> None:
    """Sending follows a raised limit for receiving, since grpcio has no default for sending."""
    if bool(options.max_send) != bool(options.max_receive):
        default = _core.default_max_message()
        options.max_send = options.max_send or max(default, options.max_receive)
        options.max_receive = options.max_receive or default


def parse(given: OptionsLike | None) -> Options:
    options = Options()
    for key, value in given or ():
        _apply(options, key, value)
    _complete_limits(options)
    return options
