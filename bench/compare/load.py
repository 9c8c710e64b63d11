"""Servers with more work than they can do, or less CPU than their clients want."""

import contextlib
import json
import resource
import subprocess
import time
from collections.abc import Iterator
from functools import partial

from contenders import Report, Server, call, shunt_reports, shunt_server, time_in
from method import Group, Limit, RateRatio, TimeRatio, take_turns
from rig import Rig, RoundError

LANES = ("shm", "tcp")
HANDLER_SECONDS = 0.001
HANDLER = f"--handler-time={HANDLER_SECONDS}"
OVERLOAD = [HANDLER, f"--rate={round(10 / HANDLER_SECONDS)}", "--timeout=0.1", "--overload"]
BACKLOG = 1000
CROWD = 8


def capacity(lane: str, rig: Rig) -> float:
    """Eight in flight keep the handler busy, and none has a deadline to miss."""
    return time_in(shunt_reports(rig.scaled(4), lane, HANDLER, "--depth=8", wait="adaptive")[0])


def goodput(lane: str, rig: Rig) -> float:
    """A round is long, since any server meets the deadlines of its first tenth of a second."""
    report = shunt_reports(rig.scaled(25), lane, *OVERLOAD, wait="adaptive")[0]
    if report["unsent"] > report["calls"] / 100:
        raise RoundError(f"the client left {report['unsent']} calls of the overload unsent")
    return 1e9 / max(float(report["calls_per_s"]), 0.001)


GOODPUT = Group(
    "ten times the capacity of a 1 ms handler, with deadlines of 100 ms",
    {
        name: partial(contender, lane)
        for lane in LANES
        for name, contender in ((lane, goodput), (f"{lane} capacity", capacity))
    },
    [RateRatio(f"{lane}, goodput", lane, f"{lane} capacity", 0.85) for lane in LANES],
    0.1,
)


@contextlib.contextmanager
def started(rig: Rig, server: Server, *options: str) -> Iterator["subprocess.Popen[str]"]:
    """A client on the clients' CPU, which is killed unless it has ended."""
    command = [*rig.client_command, "run", server.address, "--json", *options]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=rig.environment)
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def backlog(rig: Rig, server: Server) -> Iterator[None]:
    """The client's warm-up ends by letting its calls finish, so wait until those are served."""
    options = [HANDLER, f"--depth={BACKLOG}", "--seconds=600", "--wait=sleep"]
    with started(rig, server, *options) as client:
        while server.cpu_seconds() < 0.2 + BACKLOG * HANDLER_SECONDS and client.poll() is None:
            time.sleep(0.02)
        yield
        if client.poll() is not None:
            raise RoundError("the client with the backlog failed")


def behind_backlog(lane: str, rig: Rig) -> Report:
    """An open loop, as calls made back to back would mostly fall into their connection's turn."""
    with shunt_server(rig, lane, "adaptive") as server, backlog(rig, server):
        return call(rig.scaled(15), server, "adaptive", "--rate=193")[0]


def report_fairness(rig: Rig, rounds: int) -> None:
    title = f"a call behind another client's {BACKLOG} calls of 1 ms"
    contenders = {lane: partial(behind_backlog, lane) for lane in LANES}
    for lane, reports in take_turns(rig, title, contenders, max(2, rounds // 10)).items():
        for figure in ("p50", "p99"):
            times = [report[f"{figure}_ns"] / 1e6 for report in reports]
            print(Limit(f"{lane}, {figure}, ms", lane, 5).describe({lane: times}))


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_crowd(rig: Rig, server: Server, wait: str) -> Report:
    """The clients are the ranks of one job, so they start together and the first reports."""
    with contextlib.ExitStack() as stack:
        ranks = [rig.with_settings(PMI_RANK=str(i), PMI_SIZE=str(CROWD)) for i in range(CROWD)]
        options = [f"--seconds={rig.seconds}", f"--wait={wait}"]
        clients = [stack.enter_context(started(rank, server, *options)) for rank in ranks]
        outputs = [client.communicate()[0] for client in clients]
        if any(client.returncode != 0 for client in clients):
            raise RoundError("one of the clients that share a CPU failed")
    report: Report = json.loads(outputs[0])
    return report


def crowd_cpu(wait: str, rig: Rig) -> tuple[float, float]:
    """CPU time a call, of the clients alone and with the server's, which is in proportion."""
    rig = rig.on_one_core().scaled(5)
    with shunt_server(rig, "shm", wait) as server:
        clients_before, server_before = children_cpu_seconds(), server.cpu_seconds()
        each = float(run_crowd(rig, server, wait)["cpu_ns"])
        share = (server.cpu_seconds() - server_before) / (children_cpu_seconds() - clients_before)
    return each, each * (1 + share)


def report_crowd(rig: Rig, rounds: int) -> None:
    title = f"{CROWD} clients and their server on one CPU, CPU time a call in the default wait mode"
    contenders = {wait: partial(crowd_cpu, wait) for wait in ("adaptive", "sleep")}
    figures = take_turns(rig, title, contenders, max(2, rounds // 4))
    for place, what in enumerate(("the clients", "clients and server")):
        times = {wait: [pair[place] for pair in pairs] for wait, pairs in figures.items()}
        print(TimeRatio(what, "adaptive", "sleep", 1.3).describe(times))
