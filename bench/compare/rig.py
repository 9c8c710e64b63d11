"""The machine and the programs that a comparison runs on."""

import os
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path


class RoundError(Exception):
    """A contender failed, so there is no figure."""


class Absent(Exception):
    """A peer is not installed, so it is left out."""


@dataclass(frozen=True)
class Rig:
    build: Path
    ucx_perftest: str | None
    server_cpu: int
    client_cpu: int
    seconds: float
    rdma_host: str | None = None
    settings: dict[str, str] = field(default_factory=dict)  # added to the environment

    @property
    def shunt_bench(self) -> str:
        return str(self.build / "bin/shunt-bench")

    @property
    def client_command(self) -> list[str]:
        """Keeps all of a client's threads on its CPU, where --cpu would spread them."""
        return ["taskset", "--cpu-list", str(self.client_cpu), self.shunt_bench]

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, **self.settings}

    def with_settings(self, **settings: str) -> "Rig":
        return replace(self, settings={**self.settings, **settings})

    def on_one_core(self) -> "Rig":
        return replace(self, client_cpu=self.server_cpu)

    def scaled(self, factor: float) -> "Rig":
        return replace(self, seconds=self.seconds * factor)

    def output_of(self, *words: object) -> str:
        command = [str(word) for word in words]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, env=self.environment, timeout=300
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise RoundError(str(error)) from error
        if done.returncode != 0:
            raise RoundError(f"{' '.join(command)}: {done.stderr.strip() or done.stdout.strip()}")
        return done.stdout
