"""The round trip by size and the rate by depth, as tables and as plots."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import ucx
from contenders import peer, shunt_reports, time_in
from groups import PEERS
from method import better_quartile, take_turns, time_text, verdict
from plots import Curves, draw
from rig import Rig

SIZES = [8 << power for power in range(20)]
DEPTHS = [1 << power for power in range(9)]
LARGEST_IN_MESSAGE = 1 << 20
NOT_TRIED = float("inf")

Sweep = Callable[[Rig], list[float]]


def sweep(rig: Rig, title: str, contenders: Mapping[str, Sweep], rounds: int) -> Curves:
    """A round goes through every point, so it spends less time on each."""
    figures = take_turns(rig.scaled(0.15), title, contenders, rounds)
    return {
        name: [better_quartile(list(point)) for point in zip(*passes)]
        for name, passes in figures.items()
    }


def ours(lane: str, *options: str) -> Sweep:
    return lambda rig: [time_in(report) for report in shunt_reports(rig, lane, *options)]


def spinning_peers(socket: str, work: list[tuple[int, int]]) -> dict[str, Sweep]:
    def once(program: str, rig: Rig) -> list[float]:
        return peer(rig, program, socket, "spin", *work)

    return {f"{name}, {socket}": partial(once, program) for name, program in PEERS.items()}


def print_sizes(shunt: list[float], fields: list[str], theirs: list[float] | None) -> None:
    steps = [1.0] + [later / earlier for earlier, later in zip(shunt, shunt[1:])]
    ratios = [a / b for a, b in zip(shunt, theirs or [])]
    for i, size in enumerate(SIZES):
        beside = f"{time_text(theirs[i]):>9} = {ratios[i]:.2f} of UCX" if theirs else ""
        print(f"  {size:>8} B {fields[i]:<6} {time_text(shunt[i]):>9}  x {steps[i]:.2f}  {beside}")
    for what, values, target in (("step", steps, 2.5), ("ratio", ratios, 1.0)):
        if values:
            worst, size = max(zip(values, SIZES))
            print(f"  worst {what}: {worst:.2f}, at {size} B  {verdict(worst, at_most=target)}")


def report_sizes(rig: Rig, rounds: int, folder: Path) -> None:
    tag_lat = [ucx.Test("tag_lat", size, 300 + size / 5) for size in SIZES]
    contenders: dict[str, Sweep] = {
        "bytes": ours("shm", f"--size={SIZES[0]}..{LARGEST_IN_MESSAGE}"),
        "UCX tag_lat, shm": lambda rig: ucx.run_all(rig, ucx.SHM, tag_lat),
        "bulk": ours("shm", "--bulk", "--echo", f"--size={SIZES[0]}..{SIZES[-1]}"),
    }
    curves = sweep(rig, "shm, echo by size", contenders, max(2, rounds // 2))
    in_message = curves.pop("bytes") + [NOT_TRIED] * len(SIZES)
    best = [min((a, "bytes"), (b, "bulk")) for a, b in zip(in_message, curves.pop("bulk"))]
    curves = {"Shunt, shm": [time for time, _ in best], **curves}
    print_sizes(curves["Shunt, shm"], [field for _, field in best], curves.get("UCX tag_lat, shm"))

    others = {
        "Shunt, tcp": ours("tcp", "--bulk", "--echo", f"--size={SIZES[0]}..{SIZES[-1]}"),
        **spinning_peers("unix", [(size, 1) for size in SIZES]),
    }
    curves |= sweep(rig, "the others, for the plot", others, max(2, rounds // 8))
    in_us = {name: [time / 1e3 for time in times] for name, times in curves.items()}
    draw(folder / "latency.svg", ("Payload, bytes", "Round trip, µs"), SIZES, in_us)


def report_depths(rig: Rig, rounds: int, folder: Path) -> None:
    def one_way(settings: dict[str, str], expected_ns: float) -> Sweep:
        return lambda rig: [ucx.run(rig.scaled(4), settings, "ucp_am_bw", expected_ns)] * len(DEPTHS)

    contenders = {
        "Shunt, shm": ours("shm", f"--depth=1..{DEPTHS[-1]}"),
        "UCX one way, shm": one_way(ucx.SHM, 75),
        "Shunt, tcp": ours("tcp", f"--depth=1..{DEPTHS[-1]}"),
        **spinning_peers("tcp", [(32, depth) for depth in DEPTHS]),
        "UCX one way, tcp": one_way(ucx.TCP, 5000),
    }
    curves = sweep(rig, "millions of calls a second, by depth", contenders, max(2, rounds // 2))
    rates = {name: [1e3 / time for time in times] for name, times in curves.items()}
    print(f"  {'':<20}" + "".join(f"{depth:>8}" for depth in DEPTHS))
    for name, values in rates.items():
        print(f"  {name:<20}" + "".join(f"{value:>8.3g}" for value in values))
    draw(folder / "throughput.svg", ("Calls in flight", "Million calls a second"), DEPTHS, rates)
