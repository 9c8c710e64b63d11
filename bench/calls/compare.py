#!/usr/bin/env python3
"""Times Shunt's calls beside UCX and the bare floors, and reports ratios beside their targets.

Machines drift, so the contenders of a group take short rounds in turn, and each is judged by its
better quartile. docs/performance.md has the method.
"""

import argparse
import os
import shutil
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import contenders as run
from contenders import Rig, RoundError
from rdma_counts import report_rdma_counts
from scale import report_scale


@dataclass(frozen=True)
class Ratio:
    what: str
    ours: str
    theirs: str
    at_most: float | None = None


@dataclass(frozen=True)
class Group:
    contenders: dict[str, Callable[[Rig], float]]
    ratios: list[Ratio]


GROUPS = {
    "shm": Group(
        {
            "Shunt": lambda rig: run.shunt(rig, "shm"),
            "Shunt, deadline": lambda rig: run.shunt(rig, "shm", "--timeout", "10"),
            "Shunt, adaptive": lambda rig: run.shunt(rig, "shm", wait="adaptive"),
            "UCX": lambda rig: run.ucx(rig, "ucp_am_lat", 250),
            "UCX again": lambda rig: run.ucx(rig, "ucp_am_lat", 250),
            "bare lines": lambda rig: run.floor(rig, "line"),
        },
        [
            Ratio("round trip", "Shunt", "UCX", 1.0),
            Ratio("with a deadline", "Shunt, deadline", "UCX", 1.0),
            Ratio("default wait mode", "Shunt, adaptive", "Shunt"),
            Ratio("above the floor", "Shunt", "bare lines"),
            Ratio("noise", "UCX again", "UCX"),
        ],
    ),
    "shm-64": Group(
        {
            "Shunt": lambda rig: run.shunt(rig, "shm", "--depth", "64"),
            "Shunt, deadline": lambda rig: run.shunt(rig, "shm", "--depth=64", "--timeout=10"),
            "UCX one way": lambda rig: run.ucx(rig, "ucp_am_bw", 75),
        },
        [
            Ratio("time per call, 64 in flight", "Shunt", "UCX one way", 1.0),
            Ratio("with a deadline", "Shunt, deadline", "UCX one way", 1.0),
        ],
    ),
    "tcp": Group(
        {
            "Shunt": lambda rig: run.shunt(rig, "tcp"),
            "Shunt, deadline": lambda rig: run.shunt(rig, "tcp", "--timeout", "10"),
            "bare socket": lambda rig: run.floor(rig, "tcp"),
        },
        [
            Ratio("round trip", "Shunt", "bare socket", 1.2),
            Ratio("with a deadline", "Shunt, deadline", "bare socket", 1.2),
        ],
    ),
    "tls": Group(
        {
            "shm with a key": lambda rig: run.shunt_with_key(rig, "shm"),
            "plain shm": lambda rig: run.shunt(rig, "shm"),
            "plain shm again": lambda rig: run.shunt(rig, "shm"),
            "tcp with a key": lambda rig: run.shunt_with_key(rig, "tcp"),
            "plain tcp": lambda rig: run.shunt(rig, "tcp"),
        },
        [
            Ratio("shm round trip", "shm with a key", "plain shm", 1.0),
            Ratio("tcp round trip", "tcp with a key", "plain tcp", 1.3),
            Ratio("noise", "plain shm again", "plain shm"),
        ],
    ),
    "rdma": Group(
        {
            "Shunt": lambda rig: run.shunt(rig, "rdma"),
            "UCX rc_verbs": lambda rig: run.ucx(rig, "ucp_am_lat", 100_000, "rc_v"),
        },
        [Ratio("round trip", "Shunt", "UCX rc_verbs", 1.1)],
    ),
    "one-core": Group(
        {
            "Shunt shm": lambda rig: run.shunt(one_core(rig), "shm", wait="adaptive"),
            "Shunt tcp": lambda rig: run.shunt(one_core(rig), "tcp", wait="adaptive"),
            "blocking socket": lambda rig: run.floor(one_core(rig), "tcp-sleep"),
        },
        [
            Ratio("shm, default wait mode", "Shunt shm", "blocking socket"),
            Ratio("tcp, default wait mode", "Shunt tcp", "blocking socket"),
        ],
    ),
}


def one_core(rig: Rig) -> Rig:
    return replace(rig, client_cpu=rig.server_cpu)


def report_group(rig: Rig, name: str, rounds: int) -> None:
    group = GROUPS[name]
    names = [each for each in group.contenders if rig.ucx_perftest or "UCX" not in each]
    times: dict[str, list[float]] = {each: [] for each in names}
    for number in range(rounds):
        if sys.stderr.isatty():
            print(f"{name}: round {number + 1} of {rounds}", end="\r", file=sys.stderr)
        for each in names:
            times[each].append(group.contenders[each](rig))
    best = {each: statistics.quantiles(times[each], n=4)[0] for each in names}
    print(f"{name + ':':<40}")
    for ratio in group.ratios:
        if ratio.ours not in best or ratio.theirs not in best:
            print(f"  {ratio.what:<28} not measured: ucx_perftest was not found")
            continue
        ours, theirs = best[ratio.ours], best[ratio.theirs]
        verdict = ""
        if ratio.at_most is not None:
            met = "met" if ours / theirs <= ratio.at_most else "MISSED"
            verdict = f"  target {ratio.at_most:.2f}: {met}"
        figures = f"{ours:8.1f} ns / {theirs:8.1f} ns ({ratio.theirs})"
        print(f"  {ratio.what:<28}{figures:<48}{ours / theirs:5.2f}{verdict}", flush=True)


def main() -> int:
    choices = [*GROUPS, "scale"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(choices)}; default: not rdma")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=0.1, help="of one round")
    parser.add_argument("--ucx", default="ucx_perftest", help="the ucx_perftest to compare with")
    parser.add_argument("--rdma-host", help="an address of this host's RDMA device, for `rdma`")
    arguments = parser.parse_intermixed_args()
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2 or arguments.rounds < 2 or not set(arguments.groups) <= set(choices):
        parser.error(f"it takes two CPUs, two rounds or more, and groups of {', '.join(choices)}")

    if "rdma" in arguments.groups and not arguments.rdma_host:
        parser.error("the group `rdma` needs --rdma-host")

    ucx = shutil.which(arguments.ucx)
    rig = Rig(arguments.build, ucx, cpus[0], cpus[1], arguments.seconds, arguments.rdma_host)
    print(f"32-byte payloads on CPUs {cpus[0]} and {cpus[1]}; UCX: {run.ucx_version(rig)}")
    try:
        for name in arguments.groups or [each for each in choices if each != "rdma"]:
            if name == "rdma":
                report_rdma_counts(rig)
            if name == "scale":
                report_scale(rig, arguments.rounds)
            else:
                report_group(rig, name, arguments.rounds)
    except RoundError as error:
        print(f"compare.py: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
