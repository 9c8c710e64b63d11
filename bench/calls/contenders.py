"""One short round of each thing that is compared. A round gives nanoseconds: less is better."""

import contextlib
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any


class RoundError(Exception):
    """A contender failed, so there is no figure."""


@dataclass(frozen=True)
class Rig:
    build: Path
    ucx_perftest: str | None
    server_cpu: int
    client_cpu: int
    seconds: float
    rdma_host: str | None = None
    environment: dict[str, str] | None = None  # of shunt-bench; None is this process's

    @property
    def shunt_bench(self) -> str:
        return str(self.build / "bin/shunt-bench")


def output_of(command: list[str], environment: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    if done.returncode != 0:
        raise RoundError(f"{' '.join(command)}: {done.stderr.strip() or done.stdout.strip()}")
    return done.stdout


@dataclass(frozen=True)
class Server:
    pid: int
    address: str

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)


@contextlib.contextmanager
def shunt_server(rig: Rig, lane: str, wait: str) -> Iterator[Server]:
    host = rig.rdma_host if lane == "rdma" else "127.0.0.1"
    command = [rig.shunt_bench, "serve", f"{lane}://{host}:0"]
    command += ["--cpu", str(rig.server_cpu), "--wait", wait]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=rig.environment)
    with process:
        try:
            line = process.stdout.readline() if process.stdout else ""
            if not line.startswith("listening on "):
                raise RoundError("shunt-bench did not start to serve")
            yield Server(process.pid, line.split()[-1])
        finally:
            process.kill()


def call(rig: Rig, server: Server, wait: str, *options: str) -> dict[str, Any]:
    command = [rig.shunt_bench, "run", server.address, "--json", "--seconds", str(rig.seconds)]
    command += ["--cpu", str(rig.client_cpu), "--wait", wait, *options]
    report: dict[str, Any] = json.loads(output_of(command, rig.environment))
    return report


def shunt(rig: Rig, lane: str, *options: str, wait: str = "spin") -> float:
    """The run's time divided by its calls, so the tool's checking and sampling count too."""
    with shunt_server(rig, lane, wait) as server:
        return 1e9 / float(call(rig, server, wait, *options)["calls_per_s"])


def shunt_with_key(rig: Rig, lane: str) -> float:
    """The same under TLS, which the environment alone turns on."""
    with tempfile.NamedTemporaryFile("w") as key:
        print(secrets.token_hex(32), file=key, flush=True)
        return shunt(replace(rig, environment={**os.environ, "SHUNT_PSK_FILE": key.name}), lane)


def floor(rig: Rig, kind: str) -> float:
    cpus = [str(rig.server_cpu), str(rig.client_cpu)]
    return float(output_of([str(rig.build / "bench/floors"), kind, *cpus, str(rig.seconds)]))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def await_listener(port: int, process: "subprocess.Popen[bytes]") -> None:
    """ucx_perftest takes one connection only, so look for its socket instead of trying it."""
    wanted = f":{port:04X} "
    while process.poll() is None:
        for table in map(Path, ("/proc/net/tcp", "/proc/net/tcp6")):
            lines = table.read_text().splitlines() if table.exists() else []
            if any(wanted in line and line.split()[3] == "0A" for line in lines):
                return
        time.sleep(0.002)
    raise RoundError("ucx_perftest did not start to serve")


def ucx(
    rig: Rig, test: str, expected_ns: float, transports: str = "sm,self", size: int = 32
) -> float:
    """A round trip of ucp_am_lat, or one message of ucp_am_bw."""
    if rig.ucx_perftest is None:
        raise RoundError("ucx_perftest was not found")
    environment = {**os.environ, "UCX_TLS": transports, "UCX_LOG_LEVEL": "error"}
    port = free_port()
    count = int(rig.seconds * 1e9 / expected_ns)
    serve = [rig.ucx_perftest, "-p", str(port), "-c", str(rig.server_cpu)]
    run = [rig.ucx_perftest, "127.0.0.1", "-p", str(port), "-c", str(rig.client_cpu), "-t", test]
    run += ["-s", str(size), "-n", str(count), "-w", str(count // 10), "-f", "-v"]
    with subprocess.Popen(serve, stdout=subprocess.DEVNULL, env=environment) as process:
        try:
            await_listener(port, process)
            row = output_of(run, environment).strip().splitlines()[-1]
        finally:
            process.kill()
    messages_per_second = float(row.split(",")[-1])
    return 1e9 / messages_per_second * (2 if test.endswith("_lat") else 1)


def ucx_version(rig: Rig) -> str:
    if rig.ucx_perftest is None:
        return "not found"
    info = Path(rig.ucx_perftest).with_name("ucx_info")
    found = re.search(r"\d+\.\d+\.\d+", output_of([str(info), "-v"])) if info.exists() else None
    return found.group() if found else "version unknown"
