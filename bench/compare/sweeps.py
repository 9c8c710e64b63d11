"""The round trip by size and the rate by depth, as tables and as plots."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import ucx
from contenders import peer, shunt_reports, time_in
from groups import PEERS
from method import TimeRatio, better_quartile, take_turns, verdict
from plots import Curves, draw
from rig import Rig

SIZES = [8 << power for power in range(20)]
DEPTHS = [1 << power for power in range(9)]
LARGEST_IN_MESSAGE = 256 << 10

Sweep = Callable[[Rig], list[float]]
Points = list[list[float]]  # the rounds of each


def sweep(rig: Rig, title: str, contenders: Mapping[str, Sweep], rounds: int) -> dict[str, Points]:
    """A round goes through every point, so it spends less time on each."""
    figures = take_turns(rig.scaled(0.15), title, contenders, rounds)
    return {name: [list(point) for point in zip(*passes)] for name, passes in figures.items()}


def curves_of(sweeps: dict[str, Points], convert: Callable[[float], float]) -> Curves:
    return {
        name: [convert(better_quartile(rounds)) for rounds in points]
        for name, points in sweeps.items()
    }


def ours(lane: str, *options: str) -> Sweep:
    return lambda rig: [time_in(report) for report in shunt_reports(rig, lane, *options)]


def spinning_peers(socket: str, work: list[tuple[int, int]]) -> dict[str, Sweep]:
    def once(program: str, rig: Rig) -> list[float]:
        return peer(rig, program, socket, "spin", *work)

    return {f"{name}, {socket}": partial(once, program) for name, program in PEERS.items()}


def print_sizes(shunt: Points, fields: list[str], theirs: Points | None) -> None:
    times = [better_quartile(rounds) for rounds in shunt]
    steps = [1.0] + [later / earlier for earlier, later in zip(times, times[1:])]
    ratios = [time / better_quartile(rounds) for time, rounds in zip(times, theirs or [])]
    for i, size in enumerate(SIZES):
        rounds = {"Shunt": shunt[i], "UCX": theirs[i]} if theirs else {"Shunt": shunt[i]}
        what = f"{size} B as {fields[i]}, x {steps[i]:.2f}"
        print(TimeRatio(what, "Shunt", "UCX").describe(rounds))
    for what, values, target in (("step", steps, 2.5), ("ratio", ratios, 1.0)):
        if values:
            worst, size = max(zip(values, SIZES))
            print(f"  worst {what}: {worst:.2f}, at {size} B  {verdict(worst, at_most=target)}")


def choose_fields(in_bytes: Points, in_bulk: Points) -> tuple[Points, list[str]]:
    """A bulk field carries the sizes that it is faster at, and the largest."""
    fields = [
        "bytes" if better_quartile(plain) <= better_quartile(bulk) else "bulk"
        for plain, bulk in zip(in_bytes, in_bulk)
    ]
    fields += ["bulk"] * (len(in_bulk) - len(fields))
    return [(in_bulk if name == "bulk" else in_bytes)[i] for i, name in enumerate(fields)], fields


def report_sizes(rig: Rig, rounds: int, folder: Path) -> None:
    as_bulk = ["--bulk", "--echo", f"--size={SIZES[0]}..{SIZES[-1]}"]
    tag_lat = [ucx.Test("tag_lat", size, 300 + size / 5) for size in SIZES]
    contenders: dict[str, Sweep] = {
        "bytes": ours("shm", f"--size={SIZES[0]}..{LARGEST_IN_MESSAGE}"),
        "UCX tag_lat, shm": lambda rig: ucx.run_all(rig, ucx.SHM, tag_lat),
        "bulk": ours("shm", *as_bulk),
    }
    sweeps = sweep(rig, "shm, echo by size", contenders, max(2, rounds // 2))
    shunt, fields = choose_fields(sweeps.pop("bytes"), sweeps.pop("bulk"))
    print_sizes(shunt, fields, sweeps.get("UCX tag_lat, shm"))

    others = {
        "Shunt, tcp": ours("tcp", *as_bulk),
        **spinning_peers("unix", [(size, 1) for size in SIZES]),
    }
    sweeps |= sweep(rig, "the others, for the plot", others, max(2, rounds // 8))
    curves = curves_of({"Shunt, shm": shunt, **sweeps}, lambda ns: ns / 1e3)
    draw(folder / "latency.svg", ("Payload, bytes", "Round trip, µs"), SIZES, curves)


def report_depths(rig: Rig, rounds: int, folder: Path) -> None:
    def one_way(settings: dict[str, str], expected_ns: float) -> Sweep:
        test = ucx.Test("ucp_am_bw", 32, expected_ns)
        return lambda rig: ucx.run_all(rig.scaled(4), settings, [test]) * len(DEPTHS)

    contenders = {
        "Shunt, shm": ours("shm", f"--depth=1..{DEPTHS[-1]}"),
        "UCX one way, shm": one_way(ucx.SHM, 75),
        "Shunt, tcp": ours("tcp", f"--depth=1..{DEPTHS[-1]}"),
        **spinning_peers("tcp", [(32, depth) for depth in DEPTHS]),
        "UCX one way, tcp": one_way(ucx.TCP_NAGLE, 1500),
    }
    sweeps = sweep(rig, "millions of calls a second, by depth", contenders, max(2, rounds // 3))
    rates = curves_of(sweeps, lambda ns: 1e3 / ns)
    print(f"  {'':<20}" + "".join(f"{depth:>8}" for depth in DEPTHS))
    for name, values in rates.items():
        print(f"  {name:<20}" + "".join(f"{value:>8.3g}" for value in values))
    draw(folder / "throughput.svg", ("Calls in flight", "Million calls a second"), DEPTHS, rates)
