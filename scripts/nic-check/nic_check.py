"""Checks Shunt on the RDMA NICs of this host and of a peer, and writes one report.

The peer needs no checkout: the tools are copied to a temporary folder there. SHUNT_* settings
apply on both hosts. The status is 0 if nothing failed.
"""

import argparse
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Optional

from figures import End, Perftest, bracketed, rails_of, shunt_result, shunt_server
from hosts import CheckError, Host
from ports import Port, active, best_pair, ports_of
from report import Report

CALL_SIZES = (32, 4096)
BULK_SIZES = (64 << 10, 1 << 20, 8 << 20)
TOOLS = ("bin/shunt", "bin/shunt-bench", "lib/shunt")
NOT_HARDWARE = ("SOFTWARE DEVICE: {} is emulated by the kernel. This is no result for RDMA "
                "hardware, and the figures say nothing about a NIC.")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="nic-check", description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("peer", help="the other host")
    parser.add_argument("programs", nargs="*", help="the test programs to run on this host")
    parser.add_argument("--launcher", default="ssh", help="run as `LAUNCHER PEER sh`, with input")
    parser.add_argument("--device", help="this host's device or port, such as mlx5_0 or mlx5_0:1")
    parser.add_argument("--peer-device", help="the peer's")
    parser.add_argument("--seconds", type=float, default=2, help="of each of Shunt's figures")
    parser.add_argument("--report", type=Path, required=True, help="the file to write")
    return parser.parse_intermixed_args()


def reach(name: str, launcher: str) -> Host:
    peer = Host(name, [*shlex.split(launcher), name, "sh"])
    remedy = "Name a command that runs `LAUNCHER PEER sh`, as in LAUNCHER='srun -N1 -w'."
    if not shutil.which(peer.shell[0]):
        raise CheckError(f"there is no {peer.shell[0]} on this host. {remedy}")
    try:
        answer = peer.run("echo reached")
    except CheckError as error:
        raise CheckError(f"`{shlex.join(peer.shell)}` failed {error}. {remedy}") from error
    if "reached" not in answer:
        raise CheckError(f"`{shlex.join(peer.shell)}` does not pass its input on. {remedy}")
    return peer


def describe(report: Report, host: Host) -> list[Port]:
    ports = ports_of(host)
    report.heading(host.name)
    report.say(host.run('uname -srm; echo "memlock, in KiB: $(ulimit -l)"').rstrip())
    if ports:
        report.table([
            ("port", "state", "link", "rate", "driver", "firmware", "netdev", "MTU", "addresses"),
            *((port.name, port.state, port.link_layer, port.rate, port.driver, port.firmware or "-",
               port.interface or "-", port.mtu or "-", port.addresses or "-") for port in ports)])
    return ports


def check_suite(report: Report, end: End, programs: list[str]) -> None:
    report.heading(f"The conformance suite, with both ends on {end.host.name}, {end.port.name}")
    log = Path(report.file.name).with_suffix(".suite.log")
    report.say(f"Programs: {len(programs)}. Their output goes to {log}.")
    environment = {**os.environ, "CONFORMANCE_LANES": "rdma", "TEST_JOBS": "1",
                   "CONFORMANCE_HOST": bracketed(end.port.address or "127.0.0.1")}
    with log.open("w") as output:
        done = subprocess.run(["tests/run.sh", *programs], env=environment, stdout=output,
                              stderr=subprocess.STDOUT)
    lines = log.read_text(errors="replace").splitlines()
    for line in lines[:-1]:
        if not line.startswith(("ok ", "-- ")):
            report.say(line)
    report.say(f"suite: {lines[-1]}")
    if done.returncode != 0:
        raise CheckError(lines[-1])


def find_perftest(report: Report, client: End, server: End, address: str) -> Optional[Perftest]:
    lacking = [end.host.name for end in (client, server)
               if not (end.host.has("ib_send_lat") and end.host.has("ib_read_bw"))]
    if not lacking:
        return Perftest(client, server, address)
    report.notes.append(f"MISSING: ib_send_lat and ib_read_bw on {' and '.join(lacking)}, so "
                        "Shunt's figures stand alone. Install the package perftest.")
    return None


def beside(own: float, floor: Optional[float]) -> list[str]:
    return ["-", "-"] if not floor else [f"{floor:.2f}", f"{own / floor:.2f}"]


class Comparison:
    def __init__(self, report: Report, client: End, server: str, perftest: Optional[Perftest],
                 seconds: float) -> None:
        self.report, self.client, self.server = report, client, server
        self.perftest, self.seconds = perftest, seconds

    def call_row(self, size: int) -> list[str]:
        result = shunt_result(self.client, self.server, self.seconds, f"--size={size}")
        median, floor = result["p50_ns"] / 1000, None
        with self.report.step("perftest"):
            floor = self.perftest.round_trip_us(size, result["calls"]) if self.perftest else None
        tail = result["p99_ns"] / 1000
        return [str(size), f"{median:.2f}", f"{tail:.2f}", *beside(median, floor)]

    def bulk_row(self, size: int, memory: str) -> list[str]:
        result = shunt_result(self.client, self.server, self.seconds, "--bulk", f"--size={size}",
                              f"--memory={memory}")
        gbits, floor = 8 * result["gbytes_per_s"], None
        if result["path"] == "frames":
            self.report.notes.append(f"NOTE: {size >> 10} KiB of {memory} memory went as frames, "
                                     "not by RDMA READ.")
        with self.report.step("perftest"):
            if self.perftest and memory == "shared":
                floor = self.perftest.read_gbits(size, result["calls"], result["depth"])
        return [str(size >> 10), memory, result["path"], f"{gbits:.2f}", *beside(gbits, floor)]

    def calls(self) -> None:
        self.report.heading("Round trips in microseconds, one in flight")
        self.report.table([["bytes", "Shunt p50", "Shunt p99", "2 x ib_send_lat", "ratio"],
                           *map(self.call_row, CALL_SIZES)])

    def bulk(self) -> None:
        self.report.heading("Bulk in Gb/s. ib_read_bw uses one pair of ports, and Shunt every rail")
        rows = [self.bulk_row(size, kind) for kind in ("shared", "plain") for size in BULK_SIZES]
        self.report.table([["KiB", "memory", "path", "Shunt", "ib_read_bw", "ratio"], *rows])

    def contents(self) -> None:
        self.report.heading("Contents")
        result = shunt_result(self.client, self.server, self.seconds, "--bulk", "--verify",
                              f"--size={BULK_SIZES[-1]}")
        self.report.say(f"Values of {BULK_SIZES[-1] >> 20} MiB that arrived intact, by "
                        f"{result['path']}: {result['calls']}")

    def rails(self) -> None:
        self.report.heading("The bulk that each of the peer's ports carried")
        rows = [[rail["port"], str(rail["received_bytes"]), str(rail["sent_bytes"])]
                for rail in rails_of(self.client, self.server)]
        self.report.table([["port", "bytes received", "bytes sent"], *rows])


def check_between(report: Report, client: End, server: End, seconds: float) -> None:
    address = server.port.address or server.host.name.rpartition("@")[2]
    perftest = find_perftest(report, client, server, address)
    with shunt_server(server, address) as listening:
        report.heading(f"How Shunt connects to {listening}")
        report.say(client.run("shunt", "ping", "-v", listening).rstrip())
        comparison = Comparison(report, client, listening, perftest, seconds)
        for part in (comparison.calls, comparison.bulk, comparison.contents, comparison.rails):
            with report.step(part.__name__):
                part()


def check(report: Report, arguments: argparse.Namespace) -> None:
    here, peer = Host(platform.node(), ["sh"]), reach(arguments.peer, arguments.launcher)
    own_ports, peer_ports = describe(report, here), describe(report, peer)
    own_port, peer_port = best_pair(active(here, own_ports, arguments.device),
                                    active(peer, peer_ports, arguments.peer_device))
    with peer.holding(arguments.build, TOOLS) as copy:
        client = End(here, own_port, str(arguments.build.resolve()))
        server = End(peer, peer_port, copy)
        for end in (client, server):
            report.heading(f"shunt info on {end.host.name}, where the check uses {end.port.name}")
            if end.port.is_software:
                report.notes.append(NOT_HARDWARE.format(f"{end.port.name} of {end.host.name}"))
                report.say(report.notes[-1])
            report.say(end.run("shunt", "info").partition("Settings at their defaults")[0].rstrip())
        with report.step("between the hosts"):
            check_between(report, client, server, arguments.seconds)
    with report.step("the suite"):
        check_suite(report, client, arguments.programs)


def main() -> int:
    arguments = parse_arguments()
    with arguments.report.open("w") as file:
        report = Report(file)
        report.say(f"Shunt's check of RDMA between {platform.node()} and {arguments.peer}")
        with report.step("setting up"):
            check(report, arguments)
        report.conclude()
    print(f"The report is in {arguments.report}.")
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
