"""The functions of peers/peer.h and peers/job.h, which keep the books for every peer."""

import contextlib
import ctypes
import gc
import os
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

import soak_pb2  # type: ignore

# The enums of shared_state.h and job.h.
LINKS, WATCHED_LINKS = 5, 3
WORKS = 5
STREAM, HEAP_BULK, REGION_BULK = 2, 3, 4
TURN_TO_CALL, TURN_TO_LEAVE = 1, 3

TICK = 0.01
CANCELLED = 1

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "peer_attach": (None, c_int, c_int, c_uint64),
    "peer_wants_usage": (c_bool,),
    "peer_pattern": (c_void_p, c_uint64),
    "peer_check_bytes": (None, c_uint64, c_size_t, c_char_p, c_size_t),
    "peer_target": (c_char_p, c_int),
    "peer_is_leaving": (c_bool,),
    "peer_address": (c_char_p, c_int),
    "peer_drain_time": (c_int64,),
    "peer_holds_burst": (c_bool,),
    "job_open": (c_void_p, c_int, c_int),
    "job_size_max": (c_size_t, c_void_p),
    "job_wait": (c_int, c_void_p),
    "job_begin": (c_uint64, c_void_p),
    "job_seed": (c_uint64, c_void_p, c_uint64),
    "job_size": (c_size_t, c_void_p, c_uint64),
    "job_receive": (None, c_void_p, c_uint64, c_char_p, c_size_t),
    "job_end": (None, c_void_p, c_int, c_char_p),
}

lib = ctypes.CDLL(os.environ["SOAK_LIBRARY"])
for _name, (_result, *_arguments) in _SIGNATURES.items():
    getattr(lib, _name).restype = _result
    getattr(lib, _name).argtypes = _arguments


def targets() -> dict[int, str]:
    return {link: target.decode() for link in range(LINKS) if (target := lib.peer_target(link))}


def addresses() -> Iterator[str]:
    index = 0
    while address := lib.peer_address(index):
        yield address.decode()
        index += 1


def channel_options(link: int) -> list[tuple[str, str | int]]:
    policy = "pick_first" if link < WATCHED_LINKS else "round_robin"
    return [("grpc.lb_policy_name", policy), ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 200)]


def drain_seconds() -> float:
    return float(lib.peer_drain_time() / 1e9)


def give_usage_if_wanted() -> None:
    if lib.peer_wants_usage():
        gc.collect()
        lib.peer_give_usage()


def outcome(error: Any) -> tuple[int, bytes]:
    return error.code().value[0], str(error.details()).encode()


@contextlib.contextmanager
def open_request() -> Iterator[None]:
    lib.peer_open_request()
    try:
        yield
    finally:
        lib.peer_close_request()


def check_request(request: Any, bulk: bytes, lane: str) -> None:
    data = request.plain + bulk
    lib.peer_check_bytes(request.seed, request.size, data, len(data))
    lib.peer_note_served(request.link, lane.encode())


class Job:
    def __init__(self, link: int, work: int) -> None:
        self.link, self.work = link, work
        self._job = lib.job_open(link, work)
        self.size_max: int = lib.job_size_max(self._job)

    def wait(self) -> bool:
        """Blocks until a call is due, or gives False when the process is leaving."""
        while (turn := lib.job_wait(self._job)) not in (TURN_TO_CALL, TURN_TO_LEAVE):
            pass
        return bool(turn == TURN_TO_CALL)

    def begin(self) -> list[Any]:
        """Gives the next call's messages."""
        return [self._message(index) for index in range(lib.job_begin(self._job))]

    def _message(self, index: int) -> Any:
        seed, size = lib.job_seed(self._job, index), lib.job_size(self._job, index)
        field = "bulk" if self.work >= HEAP_BULK else "plain"
        data = ctypes.string_at(lib.peer_pattern(seed), size)
        return soak_pb2.Payload(seed=seed, size=size, link=self.link, **{field: data})

    def receive(self, reply: Any, bulk: bytes = b"") -> None:
        data = reply.plain + reply.bulk + bulk
        lib.job_receive(self._job, reply.seed, data, len(data))

    def end(self, status: int = 0, error: bytes = b"") -> None:
        lib.job_end(self._job, status, error)
