"""Interceptors for blocking channels."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _core
from .._base.metadata import MetadataLike
from .._base.schema import KINDS
from .._base.status import RpcError
from .._messages.incoming import Deserializer
from .._messages.outgoing import Serializer
from .channel import Channel
from .interfaces import Call, Future

Continuation = Callable[[Any, Any], Any]


class ClientCallDetails:
    """What an interceptor learns of a call. It may pass on any object with these attributes."""

    method: str
    timeout: float | None
    metadata: MetadataLike | None
    credentials: Any
    wait_for_ready: bool | None
    compression: Any


class _Fields(NamedTuple):
    method: str
    timeout: float | None = None
    metadata: MetadataLike | None = None
    credentials: Any = None
    wait_for_ready: bool | None = None
    compression: Any = None


class _Details(_Fields, ClientCallDetails):
    pass


class UnaryUnaryClientInterceptor(abc.ABC):
    @abc.abstractmethod
    def intercept_unary_unary(self, continuation: Continuation,
                              client_call_details: ClientCallDetails, request: Any) -> Any:
        """Gives an object that is both a Call and a Future, as the continuation does."""


class UnaryStreamClientInterceptor(abc.ABC):
    @abc.abstractmethod
    def intercept_unary_stream(self, continuation: Continuation,
                               client_call_details: ClientCallDetails, request: Any) -> Any:
        """Gives an object that is both a Call and an iterator, as the continuation does."""


class StreamUnaryClientInterceptor(abc.ABC):
    @abc.abstractmethod
    def intercept_stream_unary(self, continuation: Continuation,
                               client_call_details: ClientCallDetails,
                               request_iterator: Any) -> Any:
        """Gives an object that is both a Call and a Future, as the continuation does."""


class StreamStreamClientInterceptor(abc.ABC):
    @abc.abstractmethod
    def intercept_stream_stream(self, continuation: Continuation,
                                client_call_details: ClientCallDetails,
                                request_iterator: Any) -> Any:
        """Gives an object that is both a Call and an iterator, as the continuation does."""


HOOKS = {flags: f"intercept_{kind}" for flags, kind in KINDS.items()}


def check_interceptor(interceptor: object) -> None:
    if not any(hasattr(interceptor, hook) for hook in HOOKS.values()):
        raise TypeError(f"{interceptor!r} has none of the methods {', '.join(HOOKS.values())}")


class _Finished:
    """A call that has succeeded, with the reply that an inner interceptor gave for it."""

    def __init__(self, reply: Any, call: Any) -> None:
        self._reply, self._call = reply, call

    def result(self, timeout: float | None = None) -> Any:
        return self._reply

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        fn(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)


Call.register(_Finished)
Future.register(_Finished)


def _run_to_end(inner: Any, request: Any, arguments: dict[str, Any]) -> Any:
    try:
        return _Finished(*inner.with_call(request, **arguments))
    except RpcError as error:
        return error


class _InterceptedStream:
    """A method whose server streams. The interceptor does not see `bulk` and `into`."""

    def __init__(self, get_inner: Callable[[str], Any], method: str,
                 hook: Callable[..., Any]) -> None:
        self._get_inner, self._method, self._hook = get_inner, method, hook
        self._inner = get_inner(method)

    def _intercept(self, start: Callable[[Any, Any, dict[str, Any]], Any],
                   arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        request, *rest = arguments or (named.pop("request" if "request" in named
                                                 else "request_iterator"),)
        ours = {name: named.pop(name) for name in ("bulk", "into") if name in named}
        given = _Details(self._method, *rest, **named)

        def continuation(details: Any, new_request: Any) -> Any:
            chosen: dict[str, Any] = {name: getattr(details, name, value)
                                      for name, value in given._asdict().items()}
            method = chosen.pop("method")
            inner = self._inner if method == self._method else self._get_inner(method)
            return start(inner, new_request, chosen | ours)

        return self._hook(continuation, given, request)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._intercept(lambda inner, request, chosen: inner(request, **chosen), arguments,
                               named)


class _InterceptedUnary(_InterceptedStream):
    def with_call(self, *arguments: Any, **named: Any) -> tuple[Any, Any]:
        call = self._intercept(_run_to_end, arguments, named)
        return call.result(), call

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.with_call(*arguments, **named)[0]

    def future(self, *arguments: Any, **named: Any) -> Any:
        return self._intercept(lambda inner, request, chosen: inner.future(request, **chosen),
                               arguments, named)


class _InterceptedChannel(Channel):
    def __init__(self, inner: Channel, interceptor: object) -> None:
        super().__init__(inner._connector)
        self._inner, self._interceptor = inner, interceptor

    def _make(self, kind: type, flags: int, method: str, serializer: Serializer,
              deserializer: Deserializer) -> Any:
        def get_inner(name: str) -> Any:
            return self._inner._make(kind, flags, name, serializer, deserializer)

        hook = getattr(self._interceptor, HOOKS[flags], None)
        if hook is None:
            return get_inner(method)
        wrap = _InterceptedStream if flags & _core.SERVER_STREAMS else _InterceptedUnary
        return wrap(get_inner, method, hook)


def intercept_channel(channel: Channel, *interceptors: object) -> Channel:
    """The same channel, with calls that pass the interceptors in this order."""
    for interceptor in reversed(interceptors):
        check_interceptor(interceptor)
        channel = _InterceptedChannel(channel, interceptor)
    return channel
