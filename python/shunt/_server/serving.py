"""Serving one request on a thread that may block."""

import abc
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .. import _core
from .._base.metadata import MetadataLike
from .._base.status import StatusCode, failure, grpc
from .._base.watch import run
from .._messages.incoming import END, Value
from .bulk import Bulk
from .context import BaseContext, Details
from .handlers import RpcMethodHandler, behavior_of


class Status(abc.ABC):
    """abort_with_status() takes any object with these attributes."""

    code: StatusCode
    details: str
    trailing_metadata: MetadataLike | None


class _Aborted(Exception):
    pass


class ServicerContext(BaseContext):
    """A blocking handler's view of its call."""

    def is_active(self) -> bool:
        """False once the call has been cancelled, has passed its deadline or has been answered."""
        return not self._is_over()

    def cancel(self) -> None:
        self._cancel()

    def add_callback(self, callback: Callable[[], object]) -> bool:
        """Runs it when the call is over. False, and it never runs, if that has happened."""
        if self._is_over():
            return False
        self._when_over(callback)
        return True

    def send_initial_metadata(self, initial_metadata: MetadataLike | None) -> None:
        """Sends the headers at once. ValueError the second time, and after a reply."""
        self._send_headers(initial_metadata)

    def abort(self, code: StatusCode, details: str) -> NoReturn:
        """Raises an exception, and the call ends with this status."""
        self._abort(code, details)
        raise _Aborted()

    def abort_with_status(self, status: Status) -> NoReturn:
        self.set_trailing_metadata(status.trailing_metadata)
        self.abort(status.code, status.details)

    def bulk(self, name: str) -> Bulk:
        """The current request's value of a field that @shunt.bulk names; empty if it is absent."""
        value: Bulk = self._bulk(name)
        return value

    def bulk_list(self, name: str) -> list[Bulk]:
        """The same for a repeated field."""
        return self._bulk_list(name)

    def _make_bulk(self, value: Value) -> Bulk:
        return Bulk(value)


class _Requests:
    def __init__(self, context: ServicerContext) -> None:
        self._context = context

    def __iter__(self) -> "_Requests":
        return self

    def __next__(self) -> Any:
        request = run(self._context._read())
        if request is END:
            raise StopIteration
        return request

    next = __next__


def chain(interceptors: Sequence[Any], find: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The first of them is the outermost."""
    for interceptor in reversed(interceptors):
        find = functools.partial(interceptor.intercept_service, find)
    return find


def require(handler: RpcMethodHandler | None, context: BaseContext) -> RpcMethodHandler:
    if handler is None:
        raise failure(StatusCode.UNIMPLEMENTED, f"Method not found: {context._name}")
    context._handler = handler
    return handler


def _send_or_finish(context: ServicerContext, lock: threading.Lock, reply: Any) -> None:
    """What a non-blocking handler, such as grpc_health's Watch, calls from any thread."""
    with lock:
        try:
            run(context._finish(END) if reply is None else context._write(reply))
        except Exception as error:
            context._fail_with(error)


def _call(context: ServicerContext, handler: RpcMethodHandler) -> None:
    if handler.request_streaming:
        request: Any = _Requests(context)
    elif (request := context._take_single()) is END:
        request = run(context._read_single())
    behavior = behavior_of(handler)
    if handler.response_streaming and getattr(behavior, "experimental_non_blocking", False):
        context._watch.when(_core.CANCELLED, context._cancel)
        behavior(request, context, functools.partial(_send_or_finish, context, threading.Lock()))
        return
    reply = behavior(request, context)
    if handler.response_streaming:
        for item in reply:
            run(context._write(item))
        reply = END
    if context._is_simple(reply):
        context._answer(reply)
    else:
        run(context._finish(reply))


def serve(context: ServicerContext, find: Callable[[Any], RpcMethodHandler | None]) -> None:
    """Answers, unless the handler is to do that later."""
    try:
        _call(context, require(find(Details(context)), context))
    except BaseException as error:
        context._fail_with(error)


if grpc is not None:
    grpc.ServicerContext.register(ServicerContext)
