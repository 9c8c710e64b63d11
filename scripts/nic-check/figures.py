"""Measures between the two hosts, with shunt-bench and with perftest."""

import json
import re
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hosts import CheckError, Host, last_lines
from ports import Port

START_LIMIT = 30


@dataclass(frozen=True)
class End:
    host: Host
    port: Port
    build: str  # the build folder, or a copy of its tools and plugins

    def command(self, tool: str, *words: object) -> str:
        return shlex.join(["env", f"SHUNT_PLUGIN_PATH={self.build}/lib/shunt",
                           f"{self.build}/bin/{tool}", *map(str, words)])

    def run(self, tool: str, *words: object) -> str:
        return self.host.run(self.command(tool, *words))


def bracketed(address: str) -> str:
    return f"[{address}]" if ":" in address else address


@contextmanager
def shunt_server(end: End, address: str) -> Iterator[str]:
    """Yields where it listens."""
    with end.host.serving(end.command("shunt-bench", "serve", f"{bracketed(address)}:0")) as server:
        deadline = time.monotonic() + START_LIMIT
        while not (found := re.search(r"listening on \S+:(\d+)\s", server.output())):
            if time.monotonic() > deadline or server.process.poll() is not None:
                raise CheckError(f"shunt-bench does not serve on {end.host.name}: "
                                 f"{last_lines(server.output())}")
            time.sleep(0.1)
        yield f"{bracketed(address)}:{found[1]}"


def shunt_result(client: End, server: str, seconds: float, *work: object) -> dict[str, Any]:
    """It fails unless every call succeeded, on the rdma lane."""
    output = client.run("shunt-bench", "run", server, "--lanes=rdma", "--json",
                        f"--seconds={seconds}", *work)
    result: dict[str, Any] = json.loads(output)
    return result


def rails_of(client: End, server: str) -> list[dict[str, Any]]:
    return list(json.loads(client.run("shunt", "stats", "--json", server))["ports"])


@dataclass(frozen=True)
class Perftest:
    client: End
    server: End
    address: str

    def command(self, end: End, words: list[str]) -> str:
        """With addresses, rdma_cm picks the GIDs, as it does for Shunt. iWARP has no other way."""
        by_cm = ["--rdma_cm"] if self.client.port.address and self.server.port.address else []
        return shlex.join([*words, *by_cm, "--CPU-freq", f"--ib-dev={end.port.device}",
                           f"--ib-port={end.port.number}"])

    def row(self, program: str, size: int, count: int, *options: str) -> list[str]:
        """The result's columns. The server gives no sign of listening, so the client retries."""
        words = [program, f"--size={size}", f"--iters={min(max(count, 20), 100_000)}", *options]
        deadline = time.monotonic() + START_LIMIT
        with self.server.host.serving(self.command(self.server, words)) as server:
            while True:
                time.sleep(1)
                try:
                    output = self.client.host.run(self.command(self.client, [*words, self.address]))
                    break
                except CheckError as error:
                    if time.monotonic() > deadline:
                        raise CheckError(f"{program} failed {error}; its server said: "
                                         f"{last_lines(server.output())}") from error
        found = re.search(rf"^\s*{size}\s+\d+\s+\d.*", output, re.MULTILINE)
        if not found:
            raise CheckError(f"{program} printed no result: {last_lines(output)}")
        return found[0].split()

    def round_trip_us(self, size: int, count: int) -> float:
        """Its t_typical is the median of half a round trip."""
        return 2 * float(self.row("ib_send_lat", size, count)[4])

    def read_gbits(self, size: int, count: int, depth: int) -> float:
        options = f"--tx-depth={depth}", "--noPeak", "--report_gbits"
        return float(self.row("ib_read_bw", size, count, *options)[3])
