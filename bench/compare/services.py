"""A method that is loaded with no generated code, and handlers that block on a pool of threads."""

import base64
import contextlib
import json
import time
from collections.abc import Iterator
from functools import partial

from contenders import Report, Server, call, shunt, shunt_server, time_in
from load import LANES, started
from method import Group, RateRatio, TimeRatio
from rig import Rig, RoundError

THREADS = 8
SLEEP_NS = 1_000_000
IDEAL_RATE = THREADS * 10**9 // SLEEP_NS
DEPTHS = (1, 64)


def method_options(name: str, request: object) -> list[str]:
    return [f"--method=shunt.bench.Bench/{name}", f"--data={json.dumps(request)}"]


ECHO = method_options("Echo", {"data": base64.b64encode(bytes(32)).decode()})
SLEEP = method_options("Sleep", {"busyNs": SLEEP_NS})
# With as many calls waiting as running, no thread waits for the client.
FULL_POOL = [*SLEEP, f"--depth={2 * THREADS}"]


def echo(options: list[str], depth: int, rig: Rig) -> float:
    return shunt(rig, "shm", f"--depth={depth}", *options)


METHOD = Group(
    "shm, --method beside generated stubs, on the same echo",
    {
        f"{name} {depth}": partial(echo, options, depth)
        for depth in DEPTHS
        for name, options in (("method", ECHO), ("stubs", []))
    },
    [RateRatio(f"{depth} in flight", f"method {depth}", f"stubs {depth}", 0.7) for depth in DEPTHS],
)


def pool_server(rig: Rig, lane: str) -> contextlib.AbstractContextManager[Server]:
    return shunt_server(rig, lane, "adaptive", f"--handler-threads={THREADS}")


def on_pool(lane: str, rig: Rig, *options: str) -> Report:
    with pool_server(rig, lane) as server:
        return call(rig, server, "adaptive", *options)[0]


def pool_capacity(lane: str, rig: Rig) -> float:
    return time_in(on_pool(lane, rig.scaled(5), *FULL_POOL))


def pool_goodput(lane: str, rig: Rig) -> float:
    """A round is long, since any server meets the deadlines of its first tenth of a second."""
    overload = [f"--rate={10 * IDEAL_RATE}", "--timeout=0.1", "--overload"]
    report = on_pool(lane, rig.scaled(25), *SLEEP, *overload)
    if report["unsent"] > report["calls"] / 100:
        raise RoundError(f"the client left {report['unsent']} calls of the overload unsent")
    return 1e9 / max(float(report["calls_per_s"]), 0.001)


@contextlib.contextmanager
def full_pool(rig: Rig, server: Server) -> Iterator[None]:
    """The load has begun once it has woken the pool's threads a few times each."""
    before = server.thread_switches()
    with started(rig, server, *FULL_POOL, "--seconds=600", "--wait=sleep") as client:
        while server.thread_switches() < before + 10 * THREADS and client.poll() is None:
            time.sleep(0.005)
        yield
        if client.poll() is not None:
            raise RoundError("the client that loads the pool failed")


def inline_round_trip(lane: str, is_loaded: bool, rig: Rig) -> float:
    """The median, since the client that loads the pool takes turns on this client's CPU."""
    with pool_server(rig, lane) as server:
        with full_pool(rig, server) if is_loaded else contextlib.nullcontext():
            return float(call(rig.scaled(3), server, "adaptive")[0]["p50_ns"])


POOL = Group(
    f"a handler that sleeps 1 ms on {THREADS} threads; the overload is tenfold, with deadlines",
    {
        "ideal": lambda rig: 1e9 / IDEAL_RATE,
        **{
            f"{lane} {name}": contender
            for lane in LANES
            for name, contender in (
                ("capacity", partial(pool_capacity, lane)),
                ("overload", partial(pool_goodput, lane)),
                ("beside the pool", partial(inline_round_trip, lane, True)),
                ("alone", partial(inline_round_trip, lane, False)),
            )
        },
    },
    [
        result
        for lane in LANES
        for result in (
            RateRatio(f"{lane}, rate", f"{lane} capacity", "ideal", 0.9),
            TimeRatio(f"{lane}, inline p50", f"{lane} beside the pool", f"{lane} alone", 1.2),
            RateRatio(f"{lane}, goodput", f"{lane} overload", f"{lane} capacity", 0.85),
        )
    ],
    0.1,
)
