"""Python at both ends, beside grpcio. No process is pinned, since each has several threads."""

import os
from functools import partial
from pathlib import Path

from contenders import serving, shunt
from method import Group, RateRatio
from rig import Rig

ENDS = Path(__file__).parent.parent / "python/ends.py"
ARRAY_SIZE = 16 << 20


def python(library: str, work: str, rig: Rig) -> float:
    path = f"{rig.build / 'python'}:{rig.build / 'gen/bench/python'}"
    rig = rig.with_settings(PYTHONPATH=path).scaled(5)
    command = [os.environ.get("PYTHON", "python3"), "-B", str(ENDS), library, work]
    with serving(rig, [*command, "serve"]) as server:
        return float(rig.output_of(*command, server.address, rig.seconds))


def array_in_c(rig: Rig) -> float:
    return shunt(rig.scaled(5), "shm", "--bulk", f"--size={ARRAY_SIZE}", "--depth=1",
                 wait="adaptive")


PYTHON = Group(
    "Python at both ends, on one host",
    {
        **{
            f"{library} {work}": partial(python, library, work)
            for work in ("blocking", "aio", "array")
            for library in ("shunt", "grpc")
        },
        "C array": array_in_c,
    },
    [
        RateRatio("blocking, 32 bytes", "shunt blocking", "grpc blocking", 5),
        RateRatio("aio, 64 in flight", "shunt aio", "grpc aio", 5),
        RateRatio("16 MiB into an array", "shunt array", "grpc array", 15, ARRAY_SIZE),
        RateRatio("16 MiB into an array", "shunt array", "C array", 0.8, ARRAY_SIZE),
    ],
    0.2,
)
