"""Calls that start later than they are made: after their interceptors and call credentials."""

import abc
import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Sequence
from typing import Any, NamedTuple

from .._base.status import StatusCode
from .._client.rpc import CANCELLED, deadline_of, time_left
from ._call import Call
from ._loop import spawn
from ._types import EOF, AioRpcError, Metadata, UsageError

Continuation = Callable[[Any, Any], Awaitable[Any]]


class ClientCallDetails(NamedTuple):
    """What an interceptor learns of a call. As in grpc.aio, the method is bytes."""

    method: Any
    timeout: float | None
    metadata: Any
    credentials: Any
    wait_for_ready: bool | None


class ClientInterceptor(abc.ABC):
    """Each method gives the continuation's call, or else a reply or an iterator of replies."""


class UnaryUnaryClientInterceptor(ClientInterceptor):
    @abc.abstractmethod
    async def intercept_unary_unary(self, continuation: Continuation,
                                    client_call_details: ClientCallDetails, request: Any) -> Any:
        """`await continuation(details, request)` starts the call, and gives it."""


class UnaryStreamClientInterceptor(ClientInterceptor):
    @abc.abstractmethod
    async def intercept_unary_stream(self, continuation: Continuation,
                                     client_call_details: ClientCallDetails, request: Any) -> Any:
        """`await continuation(details, request)` starts the call, and gives it."""


class StreamUnaryClientInterceptor(ClientInterceptor):
    @abc.abstractmethod
    async def intercept_stream_unary(self, continuation: Continuation,
                                     client_call_details: ClientCallDetails,
                                     request_iterator: Any) -> Any:
        """`await continuation(details, request_iterator)` starts the call, and gives it."""


class StreamStreamClientInterceptor(ClientInterceptor):
    @abc.abstractmethod
    async def intercept_stream_stream(self, continuation: Continuation,
                                      client_call_details: ClientCallDetails,
                                      request_iterator: Any) -> Any:
        """`await continuation(details, request_iterator)` starts the call, and gives it."""


class _Written:
    """What write() is given, as the iterator that interceptors expect."""

    def __init__(self) -> None:
        self.queue: asyncio.Queue[tuple[Any, asyncio.Future[None]]] = asyncio.Queue()
        self._sent: asyncio.Future[None] | None = None

    def __aiter__(self) -> "_Written":
        return self

    async def __anext__(self) -> Any:
        # A write is over when the next request is asked for, since its memory is back by then.
        if self._sent is not None and not self._sent.done():
            self._sent.set_result(None)
        request, self._sent = await self.queue.get()
        if request is EOF:
            raise StopAsyncIteration
        return request


class InterceptedCall(Call):
    """Its task gives a call, or what an interceptor has put in place of that call's replies."""

    def __init__(self, hooks: Sequence[Callable[..., Awaitable[Any]]], start: Continuation,
                 details: ClientCallDetails, request: Any, takes_writes: bool) -> None:
        self._deadline = deadline_of(details.timeout)
        self._written = _Written() if takes_writes else None
        self._is_done_writing = False
        self._replies: AsyncIterator[Any] | None = None
        self._started: list[Any] = []  # the task must not hold `self`, or a stream would outlive it
        self._task = spawn(_pass(hooks, start, self._started, details, self._written or request))
        self._task.add_done_callback(lambda task: task.cancelled() or task.exception())

    def _failure(self) -> BaseException | None:
        """For a task that is done."""
        return asyncio.CancelledError() if self._task.cancelled() else self._task.exception()

    def _inner(self) -> Any:
        """For a task that is done: the call that speaks for this one, or None."""
        if self._failure():
            return None
        result = self._task.result()
        return result if isinstance(result, Call) else self._started[-1] if self._started else None

    async def _ask(self, name: str, if_cancelled: Any, if_none: Any) -> Any:
        await asyncio.wait([self._task])
        error = self._failure()
        if isinstance(error, asyncio.CancelledError):
            return if_cancelled
        if isinstance(error, AioRpcError):
            return getattr(error, name)()
        if error:
            raise error
        inner = self._inner()
        return await getattr(inner, name)() if inner else if_none

    def cancel(self) -> bool:
        was_running = not self.done()
        self._task.cancel()
        for call in self._started:
            call.cancel()
        return was_running

    def cancelled(self) -> bool:
        if not self._task.done():
            return self._task.cancelling() > 0
        return self._task.cancelled() or bool(self._inner() and self._inner().cancelled())

    def done(self) -> bool:
        if not self._task.done():
            return self._task.cancelling() > 0
        return not self._inner() or bool(self._inner().done())

    def time_remaining(self) -> float | None:
        return time_left(self._deadline)

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        if not self._task.done():
            self._task.add_done_callback(lambda _: self.add_done_callback(callback))
        elif self._inner():
            self._inner().add_done_callback(lambda _: callback(self))
        else:
            callback(self)

    async def initial_metadata(self) -> Any:
        return await self._ask("initial_metadata", Metadata(), Metadata())

    async def trailing_metadata(self) -> Any:
        return await self._ask("trailing_metadata", Metadata(), Metadata())

    async def code(self) -> Any:
        return await self._ask("code", StatusCode.CANCELLED, StatusCode.OK)

    async def details(self) -> Any:
        return await self._ask("details", CANCELLED.details, "")

    async def debug_error_string(self) -> Any:
        return await self._ask("debug_error_string", CANCELLED.sentence, "")

    async def wait_for_connection(self) -> None:
        await asyncio.shield(self._task)
        if self._inner():
            await self._inner().wait_for_connection()

    def bulk(self, name: str) -> Any:
        return self._inner().bulk(name)

    def bulk_list(self, name: str) -> Any:
        return self._inner().bulk_list(name)

    async def _reply(self) -> Any:
        try:
            result = await self._task
            return await result if isinstance(result, Call) else result  # type: ignore[misc]
        except asyncio.CancelledError:
            self.cancel()
            raise

    def __await__(self) -> Generator[Any, None, Any]:
        return self._reply().__await__()

    async def read(self) -> Any:
        try:
            self._replies = self._replies or aiter(await self._task)
            return await anext(self._replies, EOF)
        except asyncio.CancelledError:
            self.cancel()
            raise

    def __aiter__(self) -> "InterceptedCall":
        return self

    async def __anext__(self) -> Any:
        reply = await self.read()
        if reply is EOF:
            raise StopAsyncIteration
        return reply

    def _put(self, request: Any) -> "asyncio.Future[None]":
        if self._written is None:
            raise UsageError("the call does not take its requests from write()")
        sent: asyncio.Future[None] = asyncio.get_event_loop().create_future()
        self._written.queue.put_nowait((request, sent))
        return sent

    async def write(self, request: Any) -> None:
        if self._is_done_writing:
            raise asyncio.InvalidStateError("write() has been called after done_writing()")
        sent, ended = self._put(request), spawn(self.code())
        try:
            await asyncio.wait([sent, ended], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.cancel()
            raise
        finally:
            ended.cancel()
        if not sent.done():
            if not self.cancelled():
                await self.wait_for_connection()  # which raises what it has failed with
            raise asyncio.InvalidStateError("RPC already finished.")

    async def done_writing(self) -> None:
        if not self._is_done_writing:
            self._put(EOF)
        self._is_done_writing = True


async def _pass(hooks: Sequence[Callable[..., Awaitable[Any]]], start: Continuation,
                started: list[Any], details: ClientCallDetails, request: Any) -> Any:
    """Runs the first interceptor. Its continuation gives a call, whatever the later ones give."""
    async def continuation(new_details: ClientCallDetails, new_request: Any) -> Call:
        if len(hooks) <= 1:
            started.append(await start(new_details, new_request))
        else:
            started.append(InterceptedCall(hooks[1:], start, new_details, new_request, False))
            await started[-1]._task
        call: Call = started[-1]
        return call

    return await (hooks[0](continuation, details, request) if hooks
                  else continuation(details, request))
