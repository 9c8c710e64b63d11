"""What an inference server does with its cache: it moves pages, and computes meanwhile."""

from functools import partial

from contenders import shunt, shunt_figure
from method import Group, RateRatio, TimeRatio, take_turns
from rig import Rig

SIZE = 32 << 20
TRANSFER = ["--bulk", f"--size={SIZE}"]

# The name, lane, memory and pools of each layout, and its target with the sender's side in pages.
LAYOUTS = [
    ("shm, 160 regions", "shm", "shared", 160, 0.8),
    ("shm, one region", "shm", "shared", 1, 0.93),
    ("shm, plain memory", "shm", "plain", 160, 0.82),
    ("tcp, 160 regions", "tcp", "shared", 160, 0.8),
]
TARGET_FOR_BOTH_ENDS = 0.8


def transfer(lane: str, memory: str, options: list[str], rig: Rig) -> float:
    return shunt(rig, lane, *TRANSFER, f"--memory={memory}", *options)


def pages() -> Group:
    title = "32 MiB in random 16 KiB pages, at the sender or at both ends, beside one range"
    group = Group(title, {}, [], 0.75)
    for layout, lane, memory, pools, target in LAYOUTS:
        whole = f"one range, {lane} {memory}"
        group.contenders[whole] = partial(transfer, lane, memory, [])
        for ends, paged, least in (
            ("sender", "client", target),
            ("both", "both", TARGET_FOR_BOTH_ENDS),
        ):
            name = f"{layout}, {ends}"
            options = ["--page=16K", f"--pools={pools}", f"--paged={paged}"]
            group.contenders[name] = partial(transfer, lane, memory, options)
            group.results.append(RateRatio(name, name, whole, least, SIZE))
    return group


def step(lane: str, options: list[str], rig: Rig) -> float:
    """The caller and its channel's thread share the client's CPU, and the server has the other."""
    options = [*TRANSFER, "--memory=shared", *options]
    return shunt_figure(rig, "p50_ns", lane, *options, wait="adaptive")


def report_overlap_on(lane: str, rig: Rig, rounds: int) -> None:
    alone = min(step(lane, ["--channel=own", "--depth=1"], rig) for _ in range(3))
    title = f"{lane}, a step that starts 32 MiB, computes for {alone / 1e6:.3g} ms and waits"
    kinds: dict[str, list[str]] = {"asleep": ["--asleep"], "CPU busy": []}
    callers = {
        "background": ["--channel=background"],
        "in turn": ["--channel=own", "--serial"],
        "default channel": ["--channel=own"],
    }
    contenders = {
        f"{kind}, {caller}": partial(step, lane, [f"--compute={alone / 1e9:.6f}", *how, *channel])
        for kind, how in kinds.items()
        for caller, channel in callers.items()
    }
    figures = take_turns(rig, title, contenders, rounds)
    for kind in kinds:
        times = {caller: figures[f"{kind}, {caller}"] for caller in callers}
        for other in ("in turn", "default channel"):
            print(TimeRatio(f"background, {kind}", "background", other).describe(times))


def report_overlap(rig: Rig, rounds: int) -> None:
    """The computing lasts as long as a transfer alone, so a full overlap halves a step's time."""
    for lane in ("shm", "tcp"):
        report_overlap_on(lane, rig, max(2, rounds // 2))
