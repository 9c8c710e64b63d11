"""The part of a call that both interfaces share."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .. import _core
from .._base import credentials, log, schema
from .._base.metadata import Metadata, MetadataLike, flatten, pair_up
from .._base.status import Error, StatusCode, code_of, failure
from .._messages import incoming, outgoing
from .._messages.incoming import END
from .._messages.memory import Buffer
from .connector import Connector


class Outcome(NamedTuple):
    code: StatusCode
    details: str = ""
    sentence: str = ""  # for people: it names the peer, and has no control characters
    headers: Metadata = ()
    trailers: Metadata = ()
    cause: BaseException | None = None


CANCELLED = Outcome(StatusCode.CANCELLED, "Locally cancelled by application!",
                    "the program cancelled the call")


def outcome_of_error(error: Error) -> Outcome:
    return Outcome(error.code(), error.details(), error.details(), cause=error.__cause__)


def outcome_of_call(core: _core.Call) -> Outcome:
    status, text, sentence = core.outcome()
    return Outcome(code_of(status), text.decode(errors="replace") if text else sentence, sentence,
                   pair_up(core.headers()), pair_up(core.trailers()))


class Stub:
    """One method of one channel."""

    def __init__(self, connector: Connector, path: str, flags: int,
                 serializer: outgoing.Serializer, deserializer: incoming.Deserializer) -> None:
        self.connector, self.path, self.flags = connector, path, flags
        self.serializer, self.deserializer = serializer, deserializer
        self._methods: dict[frozenset[str] | None, schema.Method] = {}

    def get_method(self, into: incoming.Into | None) -> schema.Method:
        names = frozenset(into) if into else None
        method = self._methods.get(names)
        if method is None:
            method = self._methods[names] = schema.get_method(
                self.path.removeprefix("/"), self.flags, False, names or frozenset())
        if into:
            incoming.check_places(into, method.received)
        return method

    def needs_authorizing(self, given: credentials.CallCredentials | None) -> bool:
        keys = self.connector.keys
        return given is not None or (keys is not None and bool(keys.plugins))

    def authorize(self, given: credentials.CallCredentials | None, metadata: MetadataLike | None,
                  timeout: float | None) -> tuple[MetadataLike, float | None]:
        """Blocks to add the call credentials' metadata, and gives what is left of the timeout."""
        keys, deadline = self.connector.keys, deadline_of(timeout)
        if given is not None:
            credentials.check_type(given, credentials.CallCredentials)
        if keys is None or keys.secrets() is None:
            raise failure(StatusCode.UNAUTHENTICATED, "call credentials need a secure channel")
        service, _, name = self.path.rpartition("/")
        host = self.connector.options.server_name or self.connector.target
        context = credentials.AuthMetadataContext(f"https://{host}{service}", name)
        pairs = list(metadata or ())
        for plugin in keys.plugins + (given.plugins if given else ()):
            pairs += credentials.ask(plugin, context, time_left(deadline))
        return pairs, time_left(deadline)

    def start(self, method: schema.Method, request: Any, bulk: Mapping[str, object] | None,
              timeout: float | None, metadata: MetadataLike | None, wait_for_ready: bool | None,
              is_blocking: bool) -> _core.Call:
        connector = self.connector
        channel = connector.core or connector.open()
        data = loan = None
        if not self.flags & _core.CLIENT_STREAMS:
            if type(request) is outgoing.WithBulk:
                raise TypeError("a single request takes its bulk as the argument bulk={...}")
            data = outgoing.serialize(self.serializer, request, connector.options.max_send)
            if bulk:
                loan = outgoing.lend(request, bulk, method.sent)
        return channel.start(method.core, data, loan, flatten(metadata), timeout, wait_for_ready,
                             bool(method.received), is_blocking)


def deadline_of(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def time_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)


class Rpc:
    """A started call. Its outcome is set once, when someone first needs it."""

    outcome: Outcome | None = None
    reply: Any = None
    _buffers: dict[str, list[Buffer]] = {}
    _writer: outgoing.Writer | None = None
    _callbacks: tuple[Callable[[], object], ...] = ()

    def __init__(self, stub: Stub, method: schema.Method, core: _core.Call,
                 into: incoming.Into | None, timeout: float | None) -> None:
        self.stub, self._method, self.core = stub, method, core
        self._into = dict(into) if into else None
        self.deadline = deadline_of(timeout)
        self.watch = stub.connector.watch_type(core)
        self._lock = threading.RLock()
        self._has_one_reply = not stub.flags & _core.SERVER_STREAMS
        # Such a call has no outcome until deliver_reply() has run, or it has been cancelled.
        self.must_deliver = self._has_one_reply and self._into is not None

    # ---- The outcome ----

    def _conclude(self, make: Callable[[], Outcome]) -> bool:
        with self._lock:
            if self.outcome is not None:
                return False
            self.outcome = make()
            callbacks, self._callbacks = self._callbacks, ()
        if self.outcome.code is not StatusCode.OK and self._has_one_reply:
            self.core.close()
        for callback in callbacks:
            self.watch.defer(callback)
        return True

    def _observe(self) -> Outcome:
        taken = self.core.take() if self._has_one_reply and not self.must_deliver else None
        outcome = outcome_of_call(self.core)
        if taken:
            try:
                self.reply = self._parse(taken[0])
            except Error as error:
                return outcome_of_error(error)._replace(headers=outcome.headers)
        return outcome

    def conclude(self) -> Outcome:
        """For a call that has ended, and has nothing left to deliver."""
        if self.outcome is None:
            self._conclude(self._observe)
        assert self.outcome is not None
        return self.outcome

    def poll(self) -> Outcome | None:
        """As in grpcio, a stream that has ended well is not done until it has been read."""
        if self.outcome is not None or self.must_deliver:
            return self.outcome
        state = self.core.state()
        if not state & _core.ENDED or (state & _core.READABLE and not self._has_one_reply
                                       and self.core.outcome()[0] == 0):
            return None
        return self.conclude()

    def end(self, outcome: Outcome) -> bool:
        """Ends it from this side. False if it had an outcome already."""
        is_first = self._conclude(lambda: outcome._replace(headers=pair_up(self.core.headers())))
        if is_first:
            self.core.close()
        return is_first

    def cancel(self) -> bool:
        return self.poll() is None and self.end(CANCELLED)

    def is_cancelled(self) -> bool:
        return self.outcome is not None and self.outcome.sentence is CANCELLED.sentence

    def add_callback(self, callback: Callable[[], object]) -> bool:
        """False, and it is not kept, if the call has an outcome."""
        with self._lock:
            if self.outcome is not None:
                return False
            is_first = not self._callbacks
            self._callbacks += (callback,)
        if is_first:
            self.watch.when(_core.ENDED, self.poll)
        return True

    async def headers(self) -> Metadata:
        await self.watch.until(_core.HEADERS)
        headers = pair_up(self.core.headers())
        return headers if self.outcome is None else self.outcome.headers

    # ---- Receiving ----

    def _parse(self, data: bytes) -> Any:
        return incoming.deserialize(self.stub.deserializer, data,
                                    self.stub.connector.options.max_receive)

    async def _receive(self, data: bytes, values: _core.Values | None) -> Any:
        reply, fields = self._parse(data), self._method.received
        if self._into:
            try:
                self._buffers = await incoming.deliver(
                    incoming.values_of(values, fields, self.watch, self.cancel), self._into, fields,
                    reply)
            finally:
                if values:
                    values.release()
        return reply

    def _fail(self, error: BaseException) -> Outcome:
        """Ends the call for something that went wrong at this end, and gives what to raise."""
        if isinstance(error, Error):
            outcome = outcome_of_error(error)
        elif isinstance(error, Exception):
            text = f"a place for the reply's bulk could not be had: {error!r}"
            outcome = Outcome(StatusCode.INTERNAL, text, text, cause=error)
        else:
            self.cancel()
            raise error
        self.end(outcome)
        self.core.close()
        return self.outcome if self.outcome and self.outcome.code is not StatusCode.OK else outcome

    async def deliver_reply(self) -> None:
        """Waits for the single reply, and reads its bulk."""
        try:
            await self.watch.until(_core.ENDED)
            if taken := self.core.take():
                self.reply = await self._receive(*taken)
        except BaseException as error:
            self._fail(error)
        self.conclude()

    async def read(self) -> Any:
        """A stream's next reply, END, or the Outcome that it has failed with."""
        taken = await incoming.take(self.core, self.watch)
        if taken is None:
            await self.watch.until(_core.ENDED)
            outcome = self.conclude()
            return END if outcome.code is StatusCode.OK else outcome
        try:
            reply = await self._receive(*taken)
        except BaseException as error:
            return self._fail(error)
        if self._callbacks:
            self.poll()
        return reply

    def bulk_list(self, name: str) -> list[Buffer]:
        if name not in self._buffers:
            raise KeyError(f"no reply has come with bulk for {name!r}; ask for it with "
                           f"into={{{name!r}: None}}")
        return list(self._buffers[name])

    def bulk(self, name: str) -> Buffer:
        if not (buffers := self.bulk_list(name)):
            raise KeyError(f"{name!r} had no value, or went into the place that was given for it")
        return buffers[-1]

    # ---- Sending ----

    async def write(self, request: Any) -> bool:
        """False if the call is over. A request that cannot be sent ends it."""
        if self._writer is None:
            self._writer = outgoing.Writer(self.core, self.watch, self.core.close)
        try:
            await self._writer.write(*outgoing.encode(
                request, self.stub.serializer, self.stub.connector.options.max_send,
                self._method.sent))
        except Error as error:
            if error.args[0] != _core.END_OF_STREAM and not self.core.state() & _core.ENDED:
                self.end(outcome_of_error(error))
            return False
        return True

    def fail_requests(self, error: BaseException) -> None:
        """The server must not take the requests so far for all of them."""
        log.logger.error("Exception iterating requests!", exc_info=error)
        text = f"Exception iterating requests! {error!r}"
        self.end(Outcome(StatusCode.UNKNOWN, text, text, cause=error))
