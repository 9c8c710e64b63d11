"""The calls of the asyncio interface."""

import abc
import asyncio
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any

from .. import _core
from .._base.status import StatusCode
from .._client.rpc import Outcome, Rpc, time_left
from .._messages.incoming import END
from .._messages.memory import Buffer
from ._loop import spawn
from ._types import EOF, AioRpcError, Metadata, UsageError


def error_of(outcome: Outcome) -> AioRpcError:
    error = AioRpcError(outcome.code, Metadata(*outcome.headers), Metadata(*outcome.trailers),
                        outcome.details, outcome.sentence)
    error.__cause__ = outcome.cause
    return error


class RpcContext(abc.ABC):
    @abc.abstractmethod
    def cancel(self) -> bool:
        """False if the call was over already."""

    @abc.abstractmethod
    def cancelled(self) -> bool:
        """Whether it has ended with CANCELLED."""

    @abc.abstractmethod
    def done(self) -> bool:
        """Whether it has ended, in any way."""

    @abc.abstractmethod
    def time_remaining(self) -> float | None:
        """Seconds until the deadline, or None if there is none."""

    @abc.abstractmethod
    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        """Calls `callback(call)` when it has ended, and here if it has already."""


class Call(RpcContext):
    @abc.abstractmethod
    async def initial_metadata(self) -> Metadata:
        """The server's headers."""

    @abc.abstractmethod
    async def trailing_metadata(self) -> Metadata:
        """The server's trailers."""

    @abc.abstractmethod
    async def code(self) -> StatusCode:
        """The status that it ends with."""

    @abc.abstractmethod
    async def details(self) -> str:
        """The server's text, or else Shunt's."""

    @abc.abstractmethod
    async def wait_for_connection(self) -> None:
        """Waits until the channel is ready, or raises what the call has failed with."""


class _Started(Call):
    _deliverer: "asyncio.Task[None] | None" = None

    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc
        if rpc.must_deliver:
            self._deliverer = spawn(rpc.deliver_reply())

    async def _outcome(self) -> Outcome:
        if self._deliverer is not None:
            await asyncio.wait([self._deliverer])
        elif self._rpc.outcome is None:
            await self._rpc.watch.until(_core.ENDED)
        return self._rpc.conclude()

    def _has_failed(self) -> bool:
        core = self._rpc.core
        return bool(core.state() & _core.ENDED) and core.outcome()[0] != 0

    def _error(self, outcome: Outcome) -> BaseException:
        return asyncio.CancelledError() if self._rpc.is_cancelled() else error_of(outcome)

    def cancel(self) -> bool:
        return self._rpc.cancel()

    def cancelled(self) -> bool:
        outcome = self._rpc.poll()
        return outcome is not None and outcome.code is StatusCode.CANCELLED

    def done(self) -> bool:
        return self._rpc.poll() is not None

    def time_remaining(self) -> float | None:
        return time_left(self._rpc.deadline)

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        if self.done() or not self._rpc.add_callback(lambda: callback(self)):
            callback(self)

    async def initial_metadata(self) -> Metadata:
        return Metadata(*await self._rpc.headers())

    async def trailing_metadata(self) -> Metadata:
        return Metadata(*(await self._outcome()).trailers)

    async def code(self) -> StatusCode:
        return (await self._outcome()).code

    async def details(self) -> str:
        return (await self._outcome()).details

    async def debug_error_string(self) -> str:
        return (await self._outcome()).sentence

    async def wait_for_connection(self) -> None:
        channel = self._rpc.stub.connector.watch
        assert channel is not None
        waits = [spawn(channel.until(_core.READY)), spawn(self._rpc.watch.until(_core.ENDED))]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        if self._has_failed():
            raise self._error(await self._outcome())

    def bulk(self, name: str) -> Buffer:
        """The latest reply's value of a field that `into` gave None for."""
        return self._rpc.bulk(name)

    def bulk_list(self, name: str) -> list[Buffer]:
        """The same for a repeated field."""
        return self._rpc.bulk_list(name)


class _OneReply(_Started):
    async def _reply(self) -> Any:
        try:
            outcome = await self._outcome()
        except asyncio.CancelledError:
            self.cancel()
            await self._outcome()  # after which nothing writes to the program's memory
            raise
        if outcome.code is not StatusCode.OK:
            raise self._error(outcome)
        return self._rpc.reply

    def __await__(self) -> Generator[Any, None, Any]:
        """Gives the reply. Cancelling the wait cancels the call."""
        return self._reply().__await__()


class _Replies(_Started):
    def __del__(self) -> None:
        self._rpc.core.close()

    async def read(self) -> Any:
        """The next reply, or EOF. Cancelling the wait cancels the call."""
        try:
            reply = await self._rpc.read()
        except asyncio.CancelledError:
            self.cancel()
            raise
        if type(reply) is Outcome:
            raise self._error(reply)
        return EOF if reply is END else reply

    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        reply = await self.read()
        if reply is EOF:
            raise StopAsyncIteration
        return reply


async def _send_all(rpc: Rpc, requests: Any) -> None:
    try:
        if hasattr(requests, "__aiter__"):
            async for request in requests:
                if not await rpc.write(request):
                    return
        else:
            for request in requests:
                if not await rpc.write(request):
                    return
    except asyncio.CancelledError:
        if not rpc.core.state() & _core.ENDED:
            rpc.cancel()
        raise
    except Exception as error:
        rpc.fail_requests(error)
    else:
        rpc.core.close_send()


class _Requests(_Started):
    def __init__(self, rpc: Rpc, requests: Any) -> None:
        super().__init__(rpc)
        self._has_iterator, self._is_done_writing = requests is not None, False
        self._writing = asyncio.Lock()
        if requests is not None:
            rpc.watch.when(_core.ENDED, spawn(_send_all(rpc, requests)).cancel)

    def _check_style(self) -> None:
        if self._has_iterator:
            raise UsageError("the call takes its requests from an iterator, not from write()")

    async def write(self, request: Any) -> None:
        """Waits while the server is behind. Cancelling the wait cancels the call."""
        self._check_style()
        try:
            async with self._writing:
                if self._is_done_writing:
                    raise asyncio.InvalidStateError("write() has been called after done_writing()")
                if await self._rpc.write(request):
                    return
        except asyncio.CancelledError:
            self.cancel()
            raise
        await self._rpc.watch.until(_core.ENDED | _core.READABLE)
        if self._has_failed() and not self._rpc.is_cancelled():
            raise error_of(await self._outcome())
        raise asyncio.InvalidStateError("RPC already finished.")

    async def done_writing(self) -> None:
        """Tells the server that no request follows."""
        self._check_style()
        async with self._writing:
            if not self._is_done_writing:
                self._is_done_writing = True
                self._rpc.core.close_send()
                self._rpc.core.watch(self._rpc.watch)  # as for a unary call


class UnaryUnaryCall(_OneReply):
    def __init__(self, rpc: Rpc) -> None:
        super().__init__(rpc)
        rpc.core.watch(rpc.watch)  # so that it goes on if the program drops it


class UnaryStreamCall(_Replies):
    pass


class StreamUnaryCall(_Requests, _OneReply):
    def __del__(self) -> None:
        if not self._has_iterator and not self._is_done_writing:
            self._rpc.core.close()


class StreamStreamCall(_Requests, _Replies):
    pass
