"""Bandwidth at 1 MiB, beside UCX and the bare floors."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from contenders import Rig, call, output_of, shunt_server, ucx

SIZE = 1 << 20
LARGE_SET = 64 << 20


@dataclass(frozen=True)
class Round:
    gbytes_per_s: float
    way: str


@dataclass(frozen=True)
class Ratio:
    what: str
    ours: str
    theirs: str
    at_least: float | None = None


@dataclass(frozen=True)
class Group:
    contenders: dict[str, Callable[[Rig], Round]]
    ratios: list[Ratio]


def shunt(rig: Rig, lane: str, memory: str, working_set: int = SIZE) -> Round:
    options = ["--bulk", f"--size={SIZE}", f"--memory={memory}", f"--working-set={working_set}"]
    with shunt_server(rig, lane, "spin") as server:
        report = call(rig, server, "spin", *options)
    return Round(report["gbytes_per_s"], report["path"])


def floor(rig: Rig, kind: str, working_set: int = SIZE) -> Round:
    arguments = [kind, rig.server_cpu, rig.client_cpu, rig.seconds, SIZE, working_set]
    command = [str(rig.build / "bench/bulk-floors"), *map(str, arguments)]
    return Round(float(output_of(command)), kind)


def ucx_am_bw(rig: Rig) -> Round:
    return Round(SIZE / ucx(rig, "ucp_am_bw", 100_000, size=SIZE), "ucp_am_bw")


GROUPS = {
    "shared": Group(
        {
            "Shunt": lambda rig: shunt(rig, "shm", "shared"),
            "memcpy": lambda rig: floor(rig, "memcpy"),
            "Shunt, 64 MiB": lambda rig: shunt(rig, "shm", "shared", LARGE_SET),
            "memcpy, 64 MiB": lambda rig: floor(rig, "memcpy", LARGE_SET),
        },
        [
            Ratio("one buffer", "Shunt", "memcpy", 0.9),
            Ratio("64 MiB working set", "Shunt, 64 MiB", "memcpy, 64 MiB", 0.9),
        ],
    ),
    "plain": Group(
        {
            "Shunt": lambda rig: shunt(rig, "shm", "plain"),
            "UCX": ucx_am_bw,
            "readv": lambda rig: floor(rig, "readv"),
        },
        [Ratio("beside UCX", "Shunt", "UCX", 1.0), Ratio("beside the floor", "Shunt", "readv")],
    ),
    "tcp": Group(
        {
            "Shunt": lambda rig: shunt(rig, "tcp", "plain"),
            "bare socket": lambda rig: floor(rig, "tcp"),
        },
        [Ratio("beside a bare socket", "Shunt", "bare socket", 0.9)],
    ),
}


def better_quartile(rounds: list[Round]) -> float:
    return statistics.quantiles([each.gbytes_per_s for each in rounds], method="inclusive")[2]


def ways_of(rounds: list[Round]) -> str:
    return "+".join(sorted({each.way for each in rounds}))


def describe(ratio: Ratio, ours: list[Round], theirs: list[Round]) -> str:
    value = better_quartile(ours) / better_quartile(theirs)
    singles = [a.gbytes_per_s / b.gbytes_per_s for a, b in zip(ours, theirs)]
    low, _, high = statistics.quantiles(singles, method="inclusive")
    figures = " / ".join(
        f"{better_quartile(side):5.2f} GB/s ({ways_of(side)})" for side in (ours, theirs)
    )
    line = f"{figures:<50}{value:5.2f} (spread {low:.2f} to {high:.2f})"
    if ratio.at_least is None:
        return line
    return f"{line}  target {ratio.at_least:.2f}: {'met' if value >= ratio.at_least else 'MISSED'}"


def report_bandwidth(rig: Rig, name: str, rounds: int) -> None:
    group = GROUPS[name]
    results: dict[str, list[Round]] = {
        each: [] for each in group.contenders if rig.ucx_perftest or each != "UCX"
    }
    print(f"{name}, 1 MiB a call:", flush=True)
    for _ in range(rounds):
        for each, so_far in results.items():
            so_far.append(group.contenders[each](rig))
    for ratio in group.ratios:
        if ratio.theirs in results:
            outcome = describe(ratio, results[ratio.ours], results[ratio.theirs])
        else:
            outcome = "not measured: ucx_perftest was not found"
        print(f"  {ratio.what:<22}{outcome}", flush=True)
