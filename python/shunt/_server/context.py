"""The part of a handler's context that both interfaces share."""

import time
from collections.abc import Callable
from typing import Any

from .. import _core
from .._base.log import logger, run_callback
from .._base.metadata import Metadata, MetadataLike, flatten, pair_up
from .._base.status import Error, StatusCode, code_of, failure, refuse_compression
from .._base.watch import Watch
from .._messages import incoming, memory, outgoing
from .._messages.incoming import END
from .bulk import BaseBulk, Received
from .handlers import RpcMethodHandler
from .host import Host

_SMALL_MAX = 128 * 1024
_OVER = _core.CANCELLED | _core.ENDED


class Details:
    """A HandlerCallDetails that pairs the metadata up only if it is asked for."""

    __slots__ = ("method", "_context")

    def __init__(self, context: "BaseContext") -> None:
        self.method, self._context = "/" + context._name, context

    @property
    def invocation_metadata(self) -> Metadata:
        return self._context.invocation_metadata()


def _is_small(loan: outgoing.Loan) -> bool:
    """Whether a copy costs less than a wait."""
    return all(pages.gpu() < 0 for _, pages in loan) and \
        sum(pages.size() for _, pages in loan) <= _SMALL_MAX


def _describe(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return type(error).__name__


class BaseContext:
    """The kind of call need not be the handler's: an interceptor may give any handler, and a gRPC
    client does not say which kind it makes."""

    _watch_type = Watch
    _may_block = True

    _handler: RpcMethodHandler
    _code: StatusCode | None = None
    _details: str | bytes | None = None
    _trailers: MetadataLike | None = None
    _known_watch: Watch | None = None
    _writer: outgoing.Writer | None = None
    _received: Received | None = None
    _is_answered = _is_aborted = _has_sent = False

    def __init__(self, core: _core.Request, host: Host) -> None:
        self._core, self._host = core, host
        self._name, self._flags, self._deadline = core.describe()
        self._metadata, self._peer = core.metadata(), core.peer()  # which go with the answer
        self._method = host.methods.get(self._name)

    # ---- For handlers ----

    def invocation_metadata(self) -> Metadata:
        return pair_up(self._metadata)

    def time_remaining(self) -> float | None:
        """Seconds until the deadline, or None if there is none."""
        return None if self._deadline < 0 else max(self._deadline - time.monotonic(), 0)

    def peer(self) -> str:
        """The client's address in gRPC's form, such as "ipv4:10.0.0.7:51234"."""
        address = self._peer[0]
        if address.startswith("unix:"):
            return address
        return f"{'ipv6' if address.startswith('[') else 'ipv4'}:{address}"

    def lane(self) -> str:
        """Such as "shm", "rdma" or "grpc"."""
        return self._peer[1]

    def peer_identities(self) -> list[bytes] | None:
        """The name in the client's certificate."""
        name = self._peer[3]
        return None if name is None else [name]

    def peer_identity_key(self) -> str | None:
        return None if self.peer_identities() is None else "peer_name"

    def auth_context(self) -> dict[str, list[bytes]]:
        """What the client has proved: `peer_proof`, and perhaps `peer_name` and `peer_uid`."""
        _, _, proof, name, user = self._peer
        found = {"peer_proof": (b"none", b"psk", b"certificate")[proof], "peer_name": name,
                 "peer_uid": None if user < 0 else b"%d" % user}
        return {key: [value] for key, value in found.items() if value is not None}

    def is_draining(self) -> bool:
        """Whether the server has been told to stop, and waits for this call."""
        return self._core.is_draining()

    def set_code(self, code: StatusCode | int) -> None:
        if not isinstance(code, (StatusCode, int)):
            raise TypeError(f"a status code is a StatusCode or its number, not {code!r}")
        if not self._is_aborted:
            self._code = code_of(code) if isinstance(code, int) else code

    def code(self) -> StatusCode | None:
        return self._code

    def set_details(self, details: str | bytes) -> None:
        if not self._is_aborted:
            self._details = details

    def details(self) -> str | bytes | None:
        return self._details

    def set_trailing_metadata(self, trailing_metadata: MetadataLike | None) -> None:
        if trailing_metadata is not None and iter(trailing_metadata) is trailing_metadata:
            trailing_metadata = tuple(trailing_metadata)
        self._core.set_trailers(flatten(trailing_metadata))
        self._trailers = trailing_metadata

    def trailing_metadata(self) -> MetadataLike | None:
        return self._trailers

    def set_compression(self, compression: object) -> None:
        refuse_compression(compression)

    def disable_next_message_compression(self) -> None:
        """Shunt compresses nothing."""

    def _bulk_list(self, name: str) -> list[Any]:
        if self._method is None or name not in self._method.received:
            raise KeyError(f"{name!r} is not bulk here; mark the handler @shunt.bulk({name!r})")
        if self._received is None:
            raise KeyError(f"there is no current request to take {name!r} from")
        return list(self._received.by_name[name])

    def _bulk(self, name: str) -> Any:
        values = self._bulk_list(name)
        if self._method and self._method.received[name].is_repeated:
            raise TypeError(f"{name!r} is repeated; use bulk_list()")
        return values[0]

    # ---- The state ----

    @property
    def _watch(self) -> Watch:
        if self._known_watch is None:
            self._known_watch = self._watch_type(self._core)
        return self._known_watch

    def _is_over(self) -> bool:
        return self._is_answered or bool(self._core.state() & _OVER)

    def _when_over(self, callback: Callable[[], object]) -> None:
        self._watch.when(_OVER, callback)

    def _check(self) -> None:
        self._core.check()
        if self._is_answered:
            raise failure(StatusCode.CANCELLED, "the call is over")

    # ---- Receiving ----

    def _open(self, data: bytes, values: _core.Values | None) -> Any:
        if self._method is not None and self._method.received:
            found = incoming.values_of(values, self._method.received, self._watch, self._cancel)
            self._received = Received(values, {name: [self._make_bulk(value) for value in each]
                                               for name, each in found.items()})
        try:
            return incoming.deserialize(self._handler.request_deserializer, data,
                                        self._host.options.max_receive)
        except Error as error:
            self._fail_with(error)
            raise

    def _make_bulk(self, value: incoming.Value) -> BaseBulk:
        raise NotImplementedError

    async def _keep_bulk(self) -> None:
        """Fetches what the handler may yet want of the current message."""
        if self._received is not None:
            await self._received.fetch_held()

    async def _leave_message(self) -> Received | None:
        received = self._received
        if received is not None:
            received.by_name = {}
            try:
                await self._keep_bulk()
            finally:
                self._received = None
        return received

    async def _free_sender(self) -> None:
        """A client that waits for its memory may not be reading, so a write must not wait too."""
        received = self._received
        if received is not None and self._flags & _core.CLIENT_STREAMS:
            await self._keep_bulk()
            received.release()

    async def _read(self) -> Any:
        if received := await self._leave_message():
            received.release()
        taken = await incoming.take(self._core, self._watch)
        self._check()
        return END if taken is None else self._open(*taken)

    def _take_single(self) -> Any:
        """The request if it is here, as a unary call's always is; else END."""
        taken = self._core.take()
        return END if taken is None else self._open(*taken)

    async def _read_single(self) -> Any:
        request = await self._read()
        if request is END:
            raise failure(StatusCode.UNIMPLEMENTED, f"{self._name} needs exactly one request")
        return request

    # ---- Sending ----

    def _send_headers(self, metadata: MetadataLike | None) -> None:
        if self._has_sent:
            raise ValueError("Initial metadata no longer allowed!")
        self._core.send_headers(flatten(metadata))
        self._has_sent = True

    def _encode(self, item: Any) -> tuple[bytes, outgoing.Loan | None, outgoing.Callback | None]:
        return outgoing.encode(item, self._handler.response_serializer, self._host.options.max_send,
                               self._method.sent if self._method else {})

    async def _write(self, item: Any) -> None:
        if not self._flags & _core.SERVER_STREAMS:
            raise failure(StatusCode.UNIMPLEMENTED, f"{self._name} has a stream of replies here, "
                                                    "but the client expects a single one")
        if self._writer is None:
            self._writer = outgoing.Writer(self._core, self._watch, self._cancel)
        self._has_sent = True
        await self._writer.write(*self._encode(item), self._free_sender)

    # ---- The answer ----

    def _is_failing(self) -> bool:
        return self._code is not None and self._code is not StatusCode.OK

    def _is_simple(self, reply: Any) -> bool:
        """Whether _answer() may be called at once."""
        return self._received is None and (reply is END or not self._flags & _core.SERVER_STREAMS)

    async def _finish(self, reply: Any) -> None:
        if self._received is not None and not self._is_failing():
            self._received.by_name = {}
            await self._keep_bulk()
        if reply is not END and self._flags & _core.SERVER_STREAMS and not self._is_failing():
            await self._write(reply)
            reply = END
        self._answer(reply)

    def _answer(self, reply: Any) -> None:
        if self._code is not None and self._is_failing():
            self._fail(self._code, self._details or "")
            if type(reply) is outgoing.WithBulk and reply._on_released:
                run_callback(reply._on_released)
        elif reply is not END:
            self._reply(*self._encode(reply))
        elif self._flags & _core.SERVER_STREAMS:
            self._core.reply(None, None)
        else:
            self._fail(StatusCode.UNIMPLEMENTED, f"{self._name} has a stream of replies here")
        self._is_answered = True
        self._received = self._writer = None

    def _reply(self, data: bytes, loan: outgoing.Loan | None,
               on_released: outgoing.Callback | None) -> None:
        """The next handler may reuse the arrays. So unless it will be told, a thread waits for the
        client before it runs another, and an event loop, which cannot wait, copies them."""
        must_wait = False
        if on_released:
            self._watch.when(_core.ENDED, on_released)
        elif loan and outgoing.may_change(loan):
            must_wait = self._may_block and not _is_small(loan)
            if not must_wait:
                loan = tuple((field, memory.copy_of(pages)) for field, pages in loan)
        self._core.reply(data, loan)
        if must_wait:
            self._is_answered = True
            self._core.wait(_core.ENDED, None)

    def _fail(self, code: StatusCode, details: str | bytes) -> None:
        text = details if isinstance(details, bytes) else str(details).encode(errors="replace")
        self._is_answered = True
        self._core.fail(code.value[0], text)
        self._received = self._writer = None

    def _cancel(self) -> None:
        self._fail(StatusCode.CANCELLED, "the server has cancelled the call")

    def _abort(self, code: StatusCode, details: str | bytes) -> None:
        if code in (StatusCode.OK, 0):
            logger.error("abort() called with StatusCode.OK; returning UNKNOWN")
            code, details = StatusCode.UNKNOWN, ""
        self.set_code(code)
        self.set_details(details)
        self._is_aborted = True

    def _fail_with(self, error: BaseException) -> None:
        """Answers for a handler that has raised this, or for a step around it."""
        if isinstance(error, Error) and not self._is_aborted:
            if error.__cause__ and not self._is_answered:
                logger.error("%s: %s", self._name, error.details(), exc_info=error.__cause__)
            self._fail(error.code(), error.details())
            return
        if not self._is_aborted:
            logger.error("Exception calling application: %s", self._name, exc_info=error)
        code = self._code if self._code is not None and self._is_failing() else StatusCode.UNKNOWN
        self._fail(code, f"Exception calling application: {_describe(error)}"
                   if self._details is None else self._details)
