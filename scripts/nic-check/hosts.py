"""Runs shell commands on this host and on the peer."""

import base64
import io
import os
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

TIME_LIMIT = 300


class CheckError(Exception):
    """A step gave no result. The text says why."""


def last_lines(text: str) -> str:
    return "; ".join(line.strip() for line in text.strip().splitlines()[-3:])


@dataclass(frozen=True)
class Server:
    process: "subprocess.Popen[str]"
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")


@dataclass(frozen=True)
class Host:
    """`shell` starts sh there. Commands go to its input, so no launcher's quoting matters."""

    name: str
    shell: list[str]

    def script(self, command: str) -> str:
        settings = [f"export {name}={shlex.quote(value)}\n"
                    for name, value in os.environ.items() if name.startswith("SHUNT_")]
        return f"{''.join(settings)}PATH=$PATH:/usr/sbin:/sbin\n{command}\n"

    def run(self, command: str) -> str:
        try:
            done = subprocess.run(self.shell, input=self.script(command), capture_output=True,
                                  text=True, errors="replace", timeout=TIME_LIMIT)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise CheckError(f"on {self.name}: {error}") from error
        if done.returncode != 0:
            cause = last_lines(done.stderr or done.stdout) or f"status {done.returncode}"
            raise CheckError(f"on {self.name}: {cause}")
        return done.stdout

    def has(self, program: str) -> bool:
        return self.run(f"command -v {program} >/dev/null && echo found || :").endswith("found\n")

    @contextmanager
    def serving(self, command: str) -> Iterator[Server]:
        """The server ends when its shell's input does, so it never outlives this program."""
        with tempfile.NamedTemporaryFile() as log, subprocess.Popen(
            self.shell, stdin=subprocess.PIPE, stdout=log, stderr=log, text=True
        ) as process:
            assert process.stdin
            process.stdin.write(
                self.script(f"{{ {command} </dev/null & read -r _; kill $! 2>/dev/null; wait; }}"))
            process.stdin.flush()
            yield Server(process, Path(log.name))

    @contextmanager
    def holding(self, root: Path, files: Sequence[str]) -> Iterator[str]:
        """Copies these files under `root` to a temporary folder there, and yields its path."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
            for file in files:
                archive.add(root / file, file)
        text = base64.encodebytes(packed.getvalue()).decode()
        folder = self.run("mktemp -d").splitlines()[-1]
        try:
            self.run(f"base64 -d <<'_END' | tar -xzo -C {shlex.quote(folder)}\n{text}_END")
            yield folder
        finally:
            self.run(f"rm -rf {shlex.quote(folder)}")
