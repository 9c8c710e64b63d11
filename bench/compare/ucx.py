"""One short round of ucx_perftest."""

import re
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from rig import Absent, Rig, RoundError

SHM = {"UCX_TLS": "sm,self"}
TCP = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
TCP_NAGLE = {**TCP, "UCX_TCP_NODELAY": "n"}
RC = {"UCX_TLS": "rc_v"}


@dataclass(frozen=True)
class Test:
    name: str
    size: int
    expected_ns: float  # ucx_perftest runs for a count, not for a time

    def options(self, seconds: float) -> str:
        count = max(2, int(seconds * 1e9 / self.expected_ns))
        return f"-t {self.name} -s {self.size} -n {count} -w {max(1, count // 10)}"

    def time_in(self, row: str) -> float:
        """A latency test counts each direction as a message."""
        return 1e9 / float(row.split(",")[-1]) * (2 if self.name.endswith("_lat") else 1)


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


def run_all(rig: Rig, settings: dict[str, str], tests: list[Test]) -> list[float]:
    """Nanoseconds for a round trip of a latency test, and for one message of any other."""
    perftest = rig.ucx_perftest
    if perftest is None:
        raise Absent("ucx_perftest was not found")
    rig = rig.with_settings(UCX_LOG_LEVEL="error", **settings)
    with tempfile.NamedTemporaryFile("w") as batch:
        batch.writelines(f"row {test.options(rig.seconds)}\n" for test in tests)
        batch.flush()
        port = free_port()
        common = [perftest, "-p", str(port), "-b", batch.name, "-f", "-v", "-c"]
        serve = [*common, str(rig.server_cpu)]
        with subprocess.Popen(serve, stdout=subprocess.DEVNULL, env=rig.environment) as process:
            try:
                await_listener(port, process)
                lines = rig.output_of(*common, rig.client_cpu, "127.0.0.1").splitlines()
            finally:
                process.kill()
    rows = [line for line in lines if line.startswith("row,")]
    if len(rows) != len(tests):
        raise RoundError(f"ucx_perftest gave {len(rows)} results for {len(tests)} tests")
    return [test.time_in(row) for test, row in zip(tests, rows)]


def run(rig: Rig, settings: dict[str, str], name: str, expected_ns: float, size: int = 32) -> float:
    return run_all(rig, settings, [Test(name, size, expected_ns)])[0]


def version(rig: Rig) -> str:
    if rig.ucx_perftest is None:
        return "not found"
    info = Path(rig.ucx_perftest).with_name("ucx_info")
    found = re.search(r"\d+\.\d+\.\d+", rig.output_of(info, "-v")) if info.exists() else None
    return found.group() if found else "version unknown"
