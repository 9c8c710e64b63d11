"""The CPU time of Shunt's grpc lane beside that of gRPC C++, with gRPC C++ at the other end.

CPU time is user plus system time of the whole process, divided by its calls after a warm-up. No
end spins. There is one connection, over loopback, and the client checks every reply.
"""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from contenders import Server, call, peer_program, serving, shunt_server
from method import Group, TimeRatio
from rig import Absent, Rig

SMALL, LARGE = 32, 4 << 20


def require_plugin(rig: Rig) -> None:
    if not (rig.build / "lib/shunt/libshunt-grpc.so").exists():
        raise Absent("the grpc plugin was not built")


def stock_server(rig: Rig) -> AbstractContextManager[Server]:
    return serving(rig, [peer_program(rig, "grpc"), "serve", str(rig.server_cpu)])


def stock_load(rig: Rig, server: Server, size: int, depth: int) -> list[float]:
    """The client's CPU time a call, and the server's."""
    command = [peer_program(rig, "grpc"), "call", server.address.removeprefix("grpc://")]
    output = rig.output_of(*command, server.pid, rig.client_cpu, rig.seconds, f"{size}:{depth}")
    return [float(figure) for figure in output.split()]


def our_server_cpu(size: int, depth: int, rig: Rig) -> float:
    require_plugin(rig)
    with shunt_server(rig, "grpc", "sleep") as server:
        return stock_load(rig, server, size, depth)[1]


def stock_server_cpu(size: int, depth: int, rig: Rig) -> float:
    with stock_server(rig) as server:
        return stock_load(rig, server, size, depth)[1]


def our_client_cpu(size: int, depth: int, rig: Rig) -> float:
    require_plugin(rig)
    with stock_server(rig) as server:
        over_grpc = replace(server, address=f"grpc://{server.address}")
        report = call(rig, over_grpc, "sleep", f"--size={size}", f"--depth={depth}")[0]
        return float(report["cpu_ns"])


def stock_client_cpu(size: int, depth: int, rig: Rig) -> float:
    with stock_server(rig) as server:
        return stock_load(rig, server, size, depth)[0]


CONTENDERS = {
    "server": {"Shunt": our_server_cpu, "gRPC": stock_server_cpu},
    "client": {"Shunt": our_client_cpu, "gRPC": stock_client_cpu},
}


def group(end: str, size: int, depths: tuple[int, ...], target: float) -> Group:
    message = f"{size} bytes" if size == SMALL else f"{size >> 20} MiB"
    return Group(
        f"grpc, the {end}'s CPU time for an echo of {message}, on one connection with gRPC C++",
        {
            f"{name} at {depth}": partial(contender, size, depth)
            for depth in depths
            for name, contender in CONTENDERS[end].items()
        },
        [TimeRatio(f"{n} in flight", f"Shunt at {n}", f"gRPC at {n}", target) for n in depths],
        0.25,
    )


def report_grpc(rig: Rig, rounds: int) -> None:
    """Rounds are longer than usual, so that the large messages of one are many."""
    group("server", SMALL, (64, 1), 0.333).report(rig.scaled(3), rounds)
    group("server", LARGE, (1,), 1).report(rig.scaled(5), rounds)
    group("client", SMALL, (64, 1), 0.333).report(rig.scaled(3), rounds)


def report_grpc_deep(rig: Rig, rounds: int) -> None:
    """It has a name of its own, as filling 256 MiB at each end makes even a short round slow."""
    group("server", LARGE, (64,), 1).report(rig.scaled(15), rounds)
