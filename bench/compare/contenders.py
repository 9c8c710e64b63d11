"""One short round of Shunt, a floor, gRPC or Cap'n Proto. Times are nanoseconds a call."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig import Absent, Rig, RoundError

Report = dict[str, Any]


@dataclass(frozen=True)
class Server:
    pid: int
    address: str

    def cpu_seconds(self) -> float:
        return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[0]) / 1e9

    def thread_switches(self) -> int:
        """How often its threads, other than the first, have been given a CPU."""
        tasks = Path(f"/proc/{self.pid}/task").iterdir()
        others = (task for task in tasks if task.name != str(self.pid))
        return sum(int((task / "schedstat").read_text().split()[2]) for task in others)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)


@contextlib.contextmanager
def serving(rig: Rig, command: list[str], *inherited: int) -> Iterator[Server]:
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=rig.environment, pass_fds=inherited
    )
    with process:
        try:
            line = process.stdout.readline() if process.stdout else ""
            if not line.startswith("listening on "):
                raise RoundError(f"{command[0]} did not start to serve")
            yield Server(process.pid, line.split()[-1])
        finally:
            process.kill()


def shunt_server(
    rig: Rig, lane: str, wait: str, *options: str
) -> contextlib.AbstractContextManager[Server]:
    host = rig.rdma_host if lane == "rdma" else "127.0.0.1"
    command = [rig.shunt_bench, "serve", f"{lane}://{host}:0"]
    return serving(rig, [*command, "--cpu", str(rig.server_cpu), "--wait", wait, *options])


def call(rig: Rig, server: Server, wait: str, *options: str) -> list[Report]:
    common = ["run", server.address, "--json", "--seconds", rig.seconds, "--wait", wait]
    lines = rig.output_of(*rig.client_command, *common, *options).splitlines()
    return [json.loads(line) for line in lines]


def shunt_reports(rig: Rig, lane: str, *options: str, wait: str = "spin") -> list[Report]:
    with shunt_server(rig, lane, wait) as server:
        return call(rig, server, wait, *options)


def time_in(report: Report) -> float:
    """The run's time divided by its calls, so the tool's checking and sampling count too."""
    return 1e9 / float(report["calls_per_s"])


def shunt(rig: Rig, lane: str, *options: str, wait: str = "spin") -> float:
    return time_in(shunt_reports(rig, lane, *options, wait=wait)[0])


def shunt_full(rig: Rig, lane: str, *options: str, wait: str = "spin") -> float:
    """Only this server has the interceptor, so no bare call pays for it."""
    with shunt_server(rig, lane, wait, "--full") as server:
        return time_in(call(rig, server, wait, "--full", *options)[0])


def shunt_figure(rig: Rig, name: str, lane: str, *options: str, wait: str = "spin") -> float:
    return float(shunt_reports(rig, lane, *options, wait=wait)[0][name])


def shunt_tail(rig: Rig, lane: str) -> float:
    report = shunt_reports(rig, lane)[0]
    return float(report["p99_ns"] / report["p50_ns"])


def shunt_with_key(rig: Rig, lane: str) -> float:
    """Under TLS, which the environment alone turns on."""
    with tempfile.NamedTemporaryFile("w") as key:
        print(secrets.token_hex(32), file=key, flush=True)
        return shunt(rig.with_settings(SHUNT_PSK_FILE=key.name), lane)


def calls_floor(rig: Rig, kind: str) -> float:
    program = rig.build / "bench/calls-floor"
    return float(rig.output_of(program, kind, rig.server_cpu, rig.client_cpu, rig.seconds))


def bulk_floor(rig: Rig, kind: str, size: int, working_set: int) -> float:
    arguments = [kind, rig.server_cpu, rig.client_cpu, rig.seconds, size, working_set]
    return size / float(rig.output_of(rig.build / "bench/bulk-floor", *arguments))


def peer_program(rig: Rig, name: str) -> str:
    """`name` is grpc or capnp."""
    program = rig.build / f"bench/{name}-echo"
    if not program.exists():
        raise Absent(f"{program} was not built")
    return str(program)


def peer(rig: Rig, name: str, socket: str, wait: str, *work: tuple[int, int]) -> list[float]:
    """`work` is sizes with their depths."""
    program = peer_program(rig, name)
    pairs = [f"{size}:{depth}" for size, depth in work]
    arguments = [socket, wait, rig.server_cpu, rig.client_cpu, rig.seconds, *pairs]
    return [float(line) for line in rig.output_of(program, *arguments).split()]
