"""The RDMA ports of a host, and the pair that the check uses."""

import ipaddress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Optional

from hosts import CheckError, Host


@dataclass(frozen=True)
class Port:
    """The fields are the columns of ports.sh."""

    device: str
    number: str
    state: str
    link_layer: str
    rate: str
    firmware: str
    driver: str
    interface: str
    mtu: str
    addresses: str

    @property
    def name(self) -> str:
        return f"{self.device}:{self.number}"

    @property
    def is_software(self) -> bool:
        return self.driver == "software"

    @property
    def address(self) -> Optional[str]:
        return self.addresses.partition("/")[0] or None

    @property
    def subnets(self) -> set[str]:
        return {str(ipaddress.ip_interface(each).network) for each in self.addresses.split()}


def ports_of(host: Host) -> list[Port]:
    lines = host.run(Path(__file__).with_name("ports.sh").read_text()).splitlines()
    return [Port(*line.split("\t")) for line in lines if "\t" in line]


def active(host: Host, ports: list[Port], wanted: Optional[str]) -> list[Port]:
    """`wanted` is a device's name, or a port's."""
    if not ports:
        raise CheckError(f"{host.name} has no RDMA device: /sys/class/infiniband is empty. Load "
                         "the NIC's driver; in a container, pass the device in.")
    found = [port for port in ports
             if port.state == "ACTIVE" and wanted in (None, port.device, port.name)]
    if not found:
        states = ", ".join(f"{port.name} is {port.state}" for port in ports)
        raise CheckError(f"{host.name} has no active RDMA port"
                         f"{f' named {wanted}' if wanted else ''}: {states}.")
    return found


def best_pair(own: list[Port], peers: list[Port]) -> tuple[Port, Port]:
    def merit(pair: tuple[Port, Port]) -> tuple[bool, ...]:
        here, there = pair
        return (not (here.is_software or there.is_software), here.link_layer == there.link_layer,
                bool(here.subnets & there.subnets), bool(here.address and there.address))

    return max(product(own, peers), key=merit)
