"""What bulk does to latency: that of a small call beside it, and its own as it grows."""

import statistics
from dataclasses import replace

from contenders import Rig, call, shunt_server
from scale import verdict

MOST_P99_US = 1000
MOST_PER_DOUBLING = 2.5
SIZES_KIB = [1 << power for power in range(13)]


def report_beside(rig: Rig, rounds: int) -> None:
    print("beside, the p99 of a 32-byte call during 1 GiB transfers:", flush=True)
    rig = replace(rig, seconds=20 * rig.seconds)
    for lane, memory in (("shm", "plain"), ("shm", "shared"), ("tcp", "plain")):
        with shunt_server(rig, lane, "spin") as server:
            options = ["--beside=1G", f"--memory={memory}"]
            reports = [call(rig, server, "spin", *options) for _ in range(rounds)]
        p99s = sorted(report["p99_ns"] / 1000 for report in reports)
        p99 = statistics.median(p99s)
        speed = statistics.median(report["gbytes_per_s"] for report in reports)
        figures = (
            f"{p99:5.0f} us (from {p99s[0]:.0f} to {p99s[-1]:.0f}), "
            f"{sum(report['calls'] for report in reports)} calls "
            f"beside {speed:.2f} GB/s ({reports[-1]['path']})"
        )
        print(f"  {lane + ', ' + memory:<14}{figures:<72}{verdict(p99, MOST_P99_US)}", flush=True)


def report_sweep(rig: Rig, lane: str, rounds: int) -> None:
    print(f"sweep, the round trip of echoed bulk on {lane}:", flush=True)
    rig = replace(rig, seconds=rig.seconds / 2)
    medians: dict[int, list[float]] = {size: [] for size in SIZES_KIB}
    ways: dict[int, str] = {}
    with shunt_server(rig, lane, "spin") as server:
        for _ in range(rounds):
            for size in SIZES_KIB:
                report = call(rig, server, "spin", "--bulk", "--echo", f"--size={size}K")
                medians[size].append(report["p50_ns"] / 1000)
                ways[size] = report["path"]
    best = {size: statistics.quantiles(medians[size], method="inclusive")[0] for size in SIZES_KIB}
    steps = {size: best[size] / best[size // 2] for size in SIZES_KIB[1:]}
    for size in SIZES_KIB:
        step = f"x {steps[size]:.2f}" if size in steps else ""
        print(f"  {size:5} KiB {best[size]:9.2f} us  {step:<9}{ways[size]}")
    worst = max(steps, key=lambda size: steps[size])
    outcome = verdict(steps[worst], MOST_PER_DOUBLING)
    print(f"  worst step: x {steps[worst]:.2f}, to {worst} KiB  {outcome}", flush=True)
