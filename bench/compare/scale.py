"""What idle connections cost a server: memory, processor time, and a busy client's speed."""

import contextlib
import os
import resource
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from contenders import Server, call, serving, time_in
from method import better_quartile, verdict
from rig import Rig, RoundError

GOAL = 100_000
PER_CLIENT = 10_000  # connections from one process, to one address
SPARE = 100  # descriptors and mappings that are not for idle connections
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


def most_connections(lane: str) -> tuple[int, str]:
    """With what limits them. Each takes a descriptor, and on shm a mapping too."""
    limits = [(GOAL, "the goal")]
    limits += [(resource.getrlimit(resource.RLIMIT_NOFILE)[1] - SPARE, "all that ulimit -n allows")]
    if lane == "shm":
        mappings = int(Path("/proc/sys/vm/max_map_count").read_text())
        limits += [(mappings - SPARE, "all that vm.max_map_count allows")]
    return min(limits)


@contextlib.contextmanager
def loopback_server(rig: Rig, lane: str, wait: str) -> Iterator[Server]:
    """It is on all of 127.0.0.0/8, since one address has too few ports for its clients."""
    rig = rig.with_settings(SHUNT_MAX_CONNECTIONS=str(GOAL + SPARE))
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        listener.listen(socket.SOMAXCONN)
        command = [rig.shunt_bench, "serve", f"{lane}://fd:{listener.fileno()}"]
        command += ["--cpu", str(rig.server_cpu), "--wait", wait]
        with serving(rig, command, listener.fileno()) as server:
            yield Server(server.pid, f"{lane}://127.0.0.1:{listener.getsockname()[1]}")


@contextlib.contextmanager
def holding(rig: Rig, server: Server, address: str, count: int) -> Iterator[None]:
    """A run opens them and is then stopped, so that they stay while other runs come and go."""
    before = descriptors(server.pid)
    command = [rig.shunt_bench, "run", address, "--idle-connections", str(count)]
    command += ["--seconds", "3600", "--cpu", str(rig.client_cpu)]
    with subprocess.Popen(command) as holder:
        try:
            while descriptors(server.pid) < before + count:
                if holder.poll() is not None:
                    raise RoundError("the idle connections could not be opened")
                time.sleep(0.1)
            time.sleep(0.2)
            holder.send_signal(signal.SIGSTOP)
            yield
        finally:
            holder.kill()


@contextlib.contextmanager
def idle_connections(rig: Rig, server: Server, count: int) -> Iterator[None]:
    before = descriptors(server.pid)
    with contextlib.ExitStack() as holders:
        for host, held in enumerate(range(0, count, PER_CLIENT), 2):
            address = server.address.replace("127.0.0.1", f"127.0.0.{host}")
            holders.enter_context(holding(rig, server, address, min(PER_CLIENT, count - held)))
        yield
        if descriptors(server.pid) < before + count:
            raise RoundError("the server dropped idle connections")


def report_idle_cost(rig: Rig, lane: str, count: int) -> None:
    with loopback_server(rig, lane, "adaptive") as server:
        call(rig, server, "adaptive")
        before = resident_kib(server.pid)
        with idle_connections(rig, server, count):
            each = (resident_kib(server.pid) - before) / count
            percent = percent_of_a_core(server, 2)
    print(f"  resident per connection   {each:6.1f} KiB  {verdict(each, MOST_KIB[lane])}")
    print(f"  idle server's share of a core {percent:6.3f} %  {verdict(percent, 1)}")


def report_slowdown(rig: Rig, lane: str, count: int, rounds: int) -> None:
    alone: list[float] = []
    crowded: list[float] = []
    with loopback_server(rig, lane, "spin") as full, idle_connections(rig, full, count):
        for _ in range(rounds):
            crowded.append(time_in(call(rig, full, "spin")[0]))
            with full.paused(), loopback_server(rig, lane, "spin") as empty:
                alone.append(time_in(call(rig, empty, "spin")[0]))
    ours, theirs = better_quartile(crowded), better_quartile(alone)
    figures = f"{ours:.1f} ns / {theirs:.1f} ns alone = {ours / theirs:.2f}"
    print(f"  a busy client's round trip {figures}  {verdict(ours / theirs, 1.15)}")


def report_scale(rig: Rig, rounds: int) -> None:
    for lane in MOST_KIB:
        count, limit = most_connections(lane)
        print(f"scale, with {count} idle connections on {lane}, which is {limit}:")
        report_idle_cost(rig, lane, count)
        report_slowdown(rig, lane, count, rounds)
