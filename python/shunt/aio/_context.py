"""Serving one request on the event loop."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from typing import Any, NoReturn

from .. import _core
from .._base.metadata import MetadataLike
from .._base.status import Error, StatusCode
from .._messages.incoming import END, Value
from .._server import serving
from .._server.bulk import BaseBulk
from .._server.context import BaseContext, Details
from .._server.handlers import RpcMethodHandler, behavior_of
from ._loop import LoopWatch, spawn
from ._types import EOF, AbortError, UsageError


class Bulk(BaseBulk):
    """It offers the buffer protocol and DLPack once it has been fetched."""

    def __init__(self, value: Value, reads: "list[asyncio.Task[int]]") -> None:
        super().__init__(value)
        self._reads = reads

    def read_into(self, place: object, offset: int | None = None) -> Awaitable[int]:
        """As shunt.Bulk's. The read starts at once, and the call's answer waits for it."""
        self._reads.append(spawn(self._read(*self._plan(place, offset))))
        return self._reads[-1]

    async def fetch(self) -> "Bulk":
        """Brings the value into host memory, which it then keeps."""
        await self._fetch()
        return self

    def _get_memory(self) -> _core.Memory:
        if self._memory is None:
            raise BufferError("the value is still with its sender; `await value.fetch()` first")
        return self._memory


class ServicerContext(BaseContext):
    """A coroutine's view of its call. Its task is cancelled when the call is."""

    _watch_type = LoopWatch
    _may_block = False

    _reads: "list[asyncio.Task[int]] | None" = None
    _writing: asyncio.Lock | None = None
    _is_on_thread = False

    async def read(self) -> Any:
        """The next request, or EOF."""
        try:
            request = await self._read()
        except Error as error:
            raise await self._to_raise(error) from None
        return EOF if request is END else request

    async def write(self, message: Any) -> None:
        """Sends a reply of a stream, and waits while the client is behind."""
        if not self._handler.response_streaming:
            raise UsageError("the method has a single reply; return it")
        self._writing = self._writing or asyncio.Lock()
        try:
            async with self._writing:
                await self._write(message)
        except Error as error:
            raise await self._to_raise(error) from None

    async def _to_raise(self, error: Error) -> BaseException:
        await asyncio.sleep(0)  # a cancel of the task comes first
        return asyncio.CancelledError() if self.cancelled() else error

    async def send_initial_metadata(self, initial_metadata: MetadataLike | None) -> None:
        """Sends the headers at once. ValueError the second time, and after a reply."""
        self._send_headers(initial_metadata)

    async def abort(self, code: StatusCode, details: str = "",
                    trailing_metadata: MetadataLike = ()) -> NoReturn:
        """Ends the call with this status, and raises AbortError."""
        if self._is_aborted:
            raise UsageError("Abort already called!")
        if trailing_metadata:
            self.set_trailing_metadata(trailing_metadata)
        self._abort(code, details or self._details or "")
        self._answer(END)
        raise AbortError("Locally aborted.")

    async def abort_with_status(self, status: serving.Status) -> NoReturn:
        await self.abort(status.code, status.details, status.trailing_metadata or ())

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        """Calls `callback(context)` when the call is over."""
        self._when_over(lambda: callback(self))

    def done(self) -> bool:
        return self._is_over()

    def cancelled(self) -> bool:
        return bool(self._core.state() & _core.CANCELLED)

    def bulk(self, name: str) -> Bulk:
        """The current request's value of a field that @shunt.bulk names; empty if it is absent."""
        value: Bulk = self._bulk(name)
        return value

    def bulk_list(self, name: str) -> list[Bulk]:
        """The same for a repeated field."""
        return self._bulk_list(name)

    def _make_bulk(self, value: Value) -> Bulk:
        self._reads = [] if self._reads is None else self._reads
        return Bulk(value, self._reads)

    async def _keep_bulk(self) -> None:
        while self._reads:
            if not (read := self._reads.pop()).done():
                await read
        await super()._keep_bulk()


class _Requests:
    def __init__(self, context: ServicerContext) -> None:
        self._context = context

    def __aiter__(self) -> "_Requests":
        return self

    async def __anext__(self) -> Any:
        request = await self._context.read()
        if request is EOF:
            raise StopAsyncIteration
        return request


async def _write_all(context: ServicerContext, replies: Any) -> None:
    if not inspect.isasyncgen(replies):
        await replies
        return
    try:
        async for item in replies:
            await context.write(item)
    finally:
        await replies.aclose()


async def _call(context: ServicerContext, handler: RpcMethodHandler, behavior: Any) -> None:
    if handler.request_streaming:
        request: Any = _Requests(context)
    elif (request := context._take_single()) is END:
        request = await context._read_single()
    if handler.response_streaming:
        await _write_all(context, behavior(request, context))
        reply = END
    else:
        reply = await behavior(request, context)
    if context._is_simple(reply):
        context._answer(reply)
    else:
        await context._finish(reply)


async def serve(context: ServicerContext, find: Callable[[Any], Awaitable[Any]],
                executor: Executor | None) -> None:
    """Always answers. A handler that is no coroutine runs on the executor."""
    try:
        handler = serving.require(await find(Details(context)), context)
        behavior = behavior_of(handler)
        if inspect.iscoroutinefunction(behavior) or inspect.isasyncgenfunction(behavior):
            await _call(context, handler, behavior)
            return
        context._is_on_thread = True
        await asyncio.get_running_loop().run_in_executor(
            executor, contextvars.copy_context().run, serving.serve,
            serving.ServicerContext(context._core, context._host), lambda _: handler)
    except Exception as error:
        context._fail_with(error)
    except BaseException:
        context._cancel()
        raise
