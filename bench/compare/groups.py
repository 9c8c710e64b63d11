"""What is compared with what, and the targets."""

from collections.abc import Callable
from functools import partial

import ucx
from contenders import (
    bulk_floor,
    calls_floor,
    peer,
    shunt,
    shunt_figure,
    shunt_full,
    shunt_tail,
    shunt_with_key,
)
from method import Excess, Group, Limit, RateRatio, TimeRatio
from rig import Rig

MIB = 1 << 20
PEERS = {"gRPC": "grpc", "Cap'n Proto": "capnp"}


def peers(socket: str, depth: int) -> dict[str, Callable[[Rig], float]]:
    """Each both spinning and sleeping, since either may suit it better."""

    def once(program: str, wait: str, rig: Rig) -> float:
        return peer(rig, program, socket, wait, (32, depth))[0]

    return {
        f"{name}, {wait}": partial(once, program, wait)
        for name, program in PEERS.items()
        for wait in ("spin", "sleep")
    }


def bulk(size: int, share_of_rounds: float) -> Group:
    def ours(lane: str, memory: str, rig: Rig) -> float:
        return shunt(rig, lane, "--bulk", f"--size={size}", f"--memory={memory}")

    return Group(
        f"bulk, {size // MIB} MiB a call",
        {
            "shared": partial(ours, "shm", "shared"),
            "memcpy": lambda rig: bulk_floor(rig, "memcpy", size, size),
            "plain": partial(ours, "shm", "plain"),
            "UCX": lambda rig: ucx.run(rig, ucx.SHM, "ucp_am_bw", size / 10, size),
            "process_vm_readv": lambda rig: bulk_floor(rig, "readv", size, size),
            "tcp": partial(ours, "tcp", "plain"),
            "bare socket": lambda rig: bulk_floor(rig, "tcp", size, size),
        },
        [
            RateRatio("shm, shared region", "shared", "memcpy", 0.9, size),
            RateRatio("shm, plain memory", "plain", "UCX", 1.0, size),
            RateRatio("shm, plain memory", "plain", "process_vm_readv", None, size),
            RateRatio("tcp", "tcp", "bare socket", 0.9, size),
        ],
        share_of_rounds,
    )


def tail_beside_transfer(lane: str, memory: str, rig: Rig) -> float:
    return shunt_figure(rig.scaled(10), "p99_ns", lane, "--beside=1G", f"--memory={memory}") / 1e6


def connect_time(lane: str, rig: Rig) -> float:
    return shunt_figure(rig, "p50_ns", lane, "--connect", wait="adaptive") / 1e6


def on_channel(kind: str, rig: Rig) -> float:
    return shunt(rig, "shm", f"--channel={kind}", wait="adaptive")


def on_threads(option: str, rig: Rig) -> float:
    """A round lasts for many of the scheduler's turns."""
    return shunt(rig.scaled(5), "shm", "--threads=16", option, wait="adaptive")


def cost_of_a_kib(size: int, rig: Rig) -> float:
    roomy = rig.with_settings(SHUNT_MAX_MESSAGE=str(size + MIB))
    return shunt(roomy.scaled(5), "shm", f"--size={size}") / (size / 1024)


GROUPS = {
    "shm": Group(
        "shm, round trip",
        {
            "spinning": lambda rig: shunt(rig, "shm"),
            "UCX": lambda rig: ucx.run(rig, ucx.SHM, "ucp_am_lat", 250),
            "deadline": lambda rig: shunt(rig, "shm", "--timeout=10"),
            "bare lines": lambda rig: calls_floor(rig, "line"),
            "adaptive": lambda rig: shunt(rig, "shm", wait="adaptive"),
            "UCX again": lambda rig: ucx.run(rig, ucx.SHM, "ucp_am_lat", 250),
            "tail": lambda rig: shunt_tail(rig, "shm"),
        },
        [
            TimeRatio("time", "spinning", "UCX", 0.85),
            Excess("ns above the floor", "spinning", "bare lines", 60),
            TimeRatio("with a deadline", "deadline", "UCX"),
            TimeRatio("default wait mode", "adaptive", "spinning", 1.1),
            Limit("p99 over p50", "tail", 2),
            TimeRatio("noise", "UCX again", "UCX"),
        ],
    ),
    "shm-64": Group(
        "shm, 64 in flight",
        {
            "calls": lambda rig: shunt(rig, "shm", "--depth=64"),
            "UCX one way": lambda rig: ucx.run(rig, ucx.SHM, "ucp_am_bw", 75),
            "deadline": lambda rig: shunt(rig, "shm", "--depth=64", "--timeout=10"),
            "stream": lambda rig: shunt(rig, "shm", "--depth=64", "--stream"),
        },
        [
            RateRatio("rate", "calls", "UCX one way", 1.5),
            RateRatio("with a deadline", "deadline", "UCX one way"),
            RateRatio("echoes on a stream", "stream", "UCX one way"),
            RateRatio("echoes on a stream", "stream", "calls", 0.9),
        ],
    ),
    "full": Group(
        "shm, the full call beside the bare one",
        {
            "full": lambda rig: shunt_full(rig, "shm"),
            "bare": lambda rig: shunt(rig, "shm"),
            "full 64": lambda rig: shunt_full(rig, "shm", "--depth=64"),
            "bare 64": lambda rig: shunt(rig, "shm", "--depth=64"),
        },
        [
            RateRatio("64 in flight", "full 64", "bare 64", 0.65),
            RateRatio("blocking", "full", "bare", 0.7),
            TimeRatio("round trip", "full", "bare"),
        ],
    ),
    "background": Group(
        "shm, one caller and its channel on one CPU, in the default wait mode",
        {kind: partial(on_channel, kind) for kind in ("background", "own", "supplied")},
        [
            RateRatio("a background channel", "background", "own", 0.85),
            RateRatio("a default channel", "own", "supplied"),
        ],
    ),
    "threads": Group(
        "shm, 16 threads on one CPU, in the default wait mode",
        {
            "one channel": partial(on_threads, "--share-channel"),
            "a channel each": partial(on_threads, "--channel=own"),
        },
        [RateRatio("on one channel", "one channel", "a channel each", 0.5)],
        0.35,
    ),
    "bytes": Group(
        "shm, the time for each KiB of an echo of plain bytes",
        {f"{count} MiB": partial(cost_of_a_kib, count * MIB) for count in (64, 1)},
        [TimeRatio("at 64 MiB", "64 MiB", "1 MiB", 2.5)],
        0.25,
    ),
    "unix-peers": Group(
        "shm beside the peers on a unix socket, round trip",
        {"calls": lambda rig: shunt(rig, "shm"), **peers("unix", 1)},
        [TimeRatio("time", "calls", name) for name in PEERS],
        0.25,
    ),
    "tcp": Group(
        "tcp, round trip",
        {
            "calls": lambda rig: shunt(rig, "tcp"),
            "bare socket": lambda rig: calls_floor(rig, "tcp"),
            "adaptive": lambda rig: shunt(rig, "tcp", wait="adaptive"),
            "UCX": lambda rig: ucx.run(rig, ucx.TCP, "ucp_am_lat", 18_000),
            **peers("tcp", 1),
        },
        [
            TimeRatio("time", "calls", "bare socket", 1.1),
            TimeRatio("default wait mode", "adaptive", "calls", 1.1),
            *(TimeRatio("time", "calls", name) for name in ("UCX", *PEERS)),
        ],
    ),
    "tcp-64": Group(
        "tcp, 64 in flight",
        {
            "calls": lambda rig: shunt(rig, "tcp", "--depth=64"),
            "UCX one way, default": lambda rig: ucx.run(rig, ucx.TCP, "ucp_am_bw", 5000),
            "UCX one way, Nagle": lambda rig: ucx.run(rig, ucx.TCP_NAGLE, "ucp_am_bw", 1500),
            "stream": lambda rig: shunt(rig, "tcp", "--depth=64", "--stream"),
            **peers("tcp", 64),
        },
        [
            RateRatio("rate", "calls", "UCX one way", 10),
            RateRatio("rate", "calls", "UCX one way, default"),
            RateRatio("rate", "calls", "gRPC", 100),
            RateRatio("rate", "calls", "Cap'n Proto"),
            RateRatio("echoes on a stream", "stream", "calls"),
        ],
    ),
    "sleeping": Group(
        "both ends sleeping, round trip",
        {
            "shm": lambda rig: shunt(rig, "shm", wait="sleep"),
            "blocking socket": lambda rig: calls_floor(rig, "tcp-sleep"),
            "tcp": lambda rig: shunt(rig, "tcp", wait="sleep"),
        },
        [TimeRatio(lane, lane, "blocking socket", 1.1) for lane in ("shm", "tcp")],
    ),
    "one-core": Group(
        "both ends on one core in the default wait mode, round trip",
        {
            "shm": lambda rig: shunt(rig.on_one_core(), "shm", wait="adaptive"),
            "blocking socket": lambda rig: calls_floor(rig.on_one_core(), "tcp-sleep"),
            "tcp": lambda rig: shunt(rig.on_one_core(), "tcp", wait="adaptive"),
        },
        [TimeRatio(lane, lane, "blocking socket") for lane in ("shm", "tcp")],
        0.5,
    ),
    "connect": Group(
        "connect and first call, in the default wait mode",
        {lane: partial(connect_time, lane) for lane in ("shm", "tcp")},
        [Limit(f"{lane}, ms", lane, 1) for lane in ("shm", "tcp")],
        0.25,
    ),
    "tls": Group(
        "TLS with a pre-shared key, round trip",
        {
            "shm": lambda rig: shunt_with_key(rig, "shm"),
            "plain shm": lambda rig: shunt(rig, "shm"),
            "tcp": lambda rig: shunt_with_key(rig, "tcp"),
            "plain tcp": lambda rig: shunt(rig, "tcp"),
        },
        [TimeRatio("shm", "shm", "plain shm"), TimeRatio("tcp", "tcp", "plain tcp", 1.3)],
    ),
    "bulk": bulk(MIB, 1),
    "bulk-64": bulk(64 * MIB, 0.5),
    "beside": Group(
        "the p99 of a 32-byte call beside 1 GiB transfers",
        {
            "plain": partial(tail_beside_transfer, "shm", "plain"),
            "shared": partial(tail_beside_transfer, "shm", "shared"),
            "tcp": partial(tail_beside_transfer, "tcp", "plain"),
        },
        [
            Limit("shm, plain memory, ms", "plain", 1),
            Limit("shm, shared region, ms", "shared", 1),
            Limit("tcp, ms", "tcp", 1),
        ],
        0.075,
    ),
}

RDMA = Group(
    "rdma, round trip",
    {
        "calls": lambda rig: shunt(rig, "rdma"),
        "UCX rc_verbs": lambda rig: ucx.run(rig, ucx.RC, "ucp_am_lat", 100_000),
    },
    [TimeRatio("time", "calls", "UCX rc_verbs", 1.1)],
)
