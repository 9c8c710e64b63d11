"""Times Shunt beside the bare floors and its peers, and reports ratios beside their targets."""

import argparse
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import ucx
from cache import pages, report_overlap
from groups import GROUPS, RDMA
from grpc_lane import report_grpc, report_grpc_deep
from load import GOODPUT, report_crowd, report_fairness
from python_package import PYTHON
from rdma_counts import report_rdma_counts
from rig import Rig, RoundError
from scale import report_scale
from services import METHOD, POOL
from sweeps import report_depths, report_sizes


def report_rdma(rig: Rig, rounds: int) -> None:
    report_rdma_counts(rig)
    RDMA.report(rig, rounds)


def reports(plots: Path) -> dict[str, Callable[[Rig, int], None]]:
    return {
        **{name: group.report for name, group in GROUPS.items()},
        "grpc": report_grpc,
        "grpc-deep": report_grpc_deep,
        "pages": pages().report,
        "overlap": report_overlap,
        "goodput": GOODPUT.report,
        "pool": POOL.report,
        "method": METHOD.report,
        "python": PYTHON.report,
        "fairness": report_fairness,
        "crowd": report_crowd,
        "sizes": lambda rig, rounds: report_sizes(rig, rounds, plots),
        "depths": lambda rig, rounds: report_depths(rig, rounds, plots),
        "scale": report_scale,
        "rdma": report_rdma,
    }


def parse_arguments() -> argparse.Namespace:
    names = list(reports(Path()))
    parser = argparse.ArgumentParser(prog="compare", description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(names)}; default: not rdma")
    parser.add_argument("--rounds", type=int, default=40, help="the slower groups take fewer")
    parser.add_argument("--seconds", type=float, default=0.1, help="of one round")
    parser.add_argument("--ucx", default="ucx_perftest", help="the ucx_perftest to compare with")
    parser.add_argument("--rdma-host", help="an address of this host's RDMA device, for `rdma`")
    parser.add_argument("--plots", type=Path, default=Path(), help="the folder to draw in")
    arguments = parser.parse_intermixed_args()
    if not set(arguments.groups) <= set(names):
        parser.error(f"the groups are {', '.join(names)}")
    if len(os.sched_getaffinity(0)) < 2 or arguments.rounds < 2:
        parser.error("it takes two CPUs, and two rounds or more")
    if "rdma" in arguments.groups and not arguments.rdma_host:
        parser.error("the group `rdma` needs --rdma-host")
    arguments.groups = arguments.groups or [name for name in names if name != "rdma"]
    return arguments


def main() -> int:
    arguments = parse_arguments()
    cpus = sorted(os.sched_getaffinity(0))
    perftest = shutil.which(arguments.ucx)
    rig = Rig(arguments.build, perftest, cpus[0], cpus[1], arguments.seconds, arguments.rdma_host)
    try:
        print(f"On CPUs {cpus[0]} and {cpus[1]}; UCX {ucx.version(rig)}.")
        print("Each line: Shunt / the other, their ratio, and the middle half of single rounds'.")
        for name in arguments.groups:
            reports(arguments.plots)[name](rig, arguments.rounds)
    except RoundError as error:
        print(f"compare: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
