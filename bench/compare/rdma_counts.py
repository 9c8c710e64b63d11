"""What a call costs the RC lane in work requests, which an emulated device shows truly."""

import os
import re
import subprocess
from pathlib import Path

from contenders import shunt_server
from method import verdict
from rig import Rig, RoundError


def receiver_not_ready_count() -> int:
    counters = Path("/sys/class/infiniband").glob("*/ports/*/hw_counters/*rnr*")
    return sum(int(counter.read_text()) for counter in counters)


def lane_counts(rig: Rig, depth: int) -> dict[str, int]:
    """The client's, from the line that a lane logs when it closes."""
    with shunt_server(rig, "rdma", "spin") as server:
        command = [rig.shunt_bench, "run", server.address, f"--depth={depth}", "--wait=spin"]
        command += [f"--cpu={rig.client_cpu}", "--seconds=2"]
        environment = {**os.environ, "SHUNT_LOG": "debug"}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
    line = done.stderr.partition("rdma lane closed:")[2]
    if done.returncode != 0 or not line:
        raise RoundError(done.stderr.strip())
    return {name: int(count) for name, count in re.findall(r"([a-z]+) (\d+)", line)}


def report_rdma_counts(rig: Rig) -> None:
    unready = receiver_not_ready_count()
    one, many = lane_counts(rig, 1), lane_counts(rig, 64)
    rows = [
        ("1 in flight: sends a call", one["sends"] / one["frames"], 1.0),
        ("1 in flight: share not inline", 1 - one["inline"] / one["sends"], 0.0),
        ("64 in flight: doorbells a message", many["doorbells"] / many["frames"], 1 / 8),
        ("64 in flight: share signalled", many["signalled"] / many["sends"], 1 / 16),
        ("receiver-not-ready events", receiver_not_ready_count() - unready, 0.0),
    ]
    print("rdma counts:")
    for what, value, at_most in rows:
        print(f"  {what:<36}{value:7.3f}  {verdict(round(value, 3), at_most)}", flush=True)
