"""What idle connections cost a server: memory, processor time, and a busy client's speed."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from contenders import Server, call, shunt_server, time_in
from method import better_quartile, verdict
from rig import Rig, RoundError

CONNECTIONS = 5000
MOST_KIB = {"tcp": 16, "shm": 64}


def resident_kib(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS:"))


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def percent_of_a_core(server: Server, seconds: float) -> float:
    before = server.cpu_seconds()
    time.sleep(seconds)
    return 100 * (server.cpu_seconds() - before) / seconds


@contextlib.contextmanager
def idle_connections(rig: Rig, server: Server) -> Iterator[None]:
    """A run opens them and is then stopped, so that they stay while other runs come and go."""
    before = descriptors(server.pid)
    command = [rig.shunt_bench, "run", server.address, "--idle-connections", str(CONNECTIONS)]
    command += ["--seconds", "3600", "--cpu", str(rig.client_cpu)]
    with subprocess.Popen(command) as holder:
        try:
            while descriptors(server.pid) <= before + CONNECTIONS:
                if holder.poll() is not None:
                    raise RoundError("the idle connections could not be opened")
                time.sleep(0.1)
            time.sleep(0.2)
            holder.send_signal(signal.SIGSTOP)
            yield
            if descriptors(server.pid) < before + CONNECTIONS:
                raise RoundError("the server dropped idle connections")
        finally:
            holder.kill()


def report_idle_cost(rig: Rig, lane: str) -> None:
    with shunt_server(rig, lane, "adaptive") as server:
        call(rig, server, "adaptive")
        before = resident_kib(server.pid)
        with idle_connections(rig, server):
            each = (resident_kib(server.pid) - before) / CONNECTIONS
            percent = percent_of_a_core(server, 2)
    print(f"  {lane}: resident per connection   {each:6.1f} KiB  {verdict(each, MOST_KIB[lane])}")
    print(f"  {lane}: idle server's share of a core {percent:6.3f} %  {verdict(percent, 1)}")


def report_slowdown(rig: Rig, lane: str, rounds: int) -> None:
    alone: list[float] = []
    crowded: list[float] = []
    with shunt_server(rig, lane, "spin") as full, idle_connections(rig, full):
        for _ in range(rounds):
            crowded.append(time_in(call(rig, full, "spin")[0]))
            with full.paused(), shunt_server(rig, lane, "spin") as empty:
                alone.append(time_in(call(rig, empty, "spin")[0]))
    ours, theirs = better_quartile(crowded), better_quartile(alone)
    figures = f"{ours:.1f} ns / {theirs:.1f} ns alone = {ours / theirs:.2f}"
    print(f"  {lane}: a busy client's round trip {figures}  {verdict(ours / theirs, 1.15)}")


def report_scale(rig: Rig, rounds: int) -> None:
    print(f"scale, with {CONNECTIONS} idle connections:")
    for lane in MOST_KIB:
        report_idle_cost(rig, lane)
        report_slowdown(rig, lane, rounds)
