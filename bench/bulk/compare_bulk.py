"""Times Shunt's bulk beside UCX and the bare floors, and reports ratios beside their targets.

`make bench-bulk` runs it, with bench/calls on PYTHONPATH. docs/performance.md has the method.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path

from bandwidth import GROUPS, report_bandwidth
from contenders import Rig, RoundError, ucx_version
from latency import report_beside, report_sweep


def report(rig: Rig, name: str, rounds: int) -> None:
    if name == "beside":
        report_beside(rig, max(1, rounds // 13))
    elif name == "sweep":
        for lane in ("shm", "tcp"):
            report_sweep(rig, lane, max(2, rounds // 5))
    else:
        report_bandwidth(rig, name, rounds)


def main() -> int:
    choices = [*GROUPS, "beside", "sweep"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(choices)}; default: all")
    parser.add_argument("--rounds", type=int, default=40, help="of bandwidth; the rest take fewer")
    parser.add_argument("--seconds", type=float, default=0.05, help="of one round of bandwidth")
    parser.add_argument("--ucx", default="ucx_perftest", help="the ucx_perftest to compare with")
    arguments = parser.parse_intermixed_args()
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2 or arguments.rounds < 2 or not set(arguments.groups) <= set(choices):
        parser.error(f"it takes two CPUs, two rounds or more, and groups of {', '.join(choices)}")

    rig = Rig(arguments.build, shutil.which(arguments.ucx), cpus[0], cpus[1], arguments.seconds)
    print(f"Bulk from CPU {cpus[1]} to CPU {cpus[0]}; UCX: {ucx_version(rig)}")
    try:
        for name in arguments.groups or choices:
            report(rig, name, arguments.rounds)
    except RoundError as error:
        print(f"compare_bulk.py: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
