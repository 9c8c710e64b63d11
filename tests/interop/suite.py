"""What the test programs share: their tally, their processes and their certificates.

Each takes two arguments: the build folder, and the folder that fetch-grpc-peers.sh has filled.
"""

import contextlib
import os
import random
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ParamSpec

HERE = Path(__file__).resolve().parent
LOOPBACK = "127.0.0.1"
CLIENT_SECONDS = 60
SERVER_SECONDS = 600

Arguments = ParamSpec("Arguments")
Settings = Mapping[str, object]


class Failure(Exception):
    pass


def require(condition: object, text: str) -> None:
    if not condition:
        raise Failure(text)


def require_equal(found: object, expected: object) -> None:
    require(found == expected, f"found {found!r} instead of {expected!r}")


def becomes_true(condition: Callable[[], bool], seconds: float = 20) -> bool:
    end = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > end:
            return False
        time.sleep(0.01)
    return True


def environment(settings: Settings | None) -> dict[str, str]:
    """Without proxies, which would take calls off loopback, and without the user's settings."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and not name.startswith(("GRPC_", "SHUNT_"))
    }
    added = {name: str(value) for name, value in (settings or {}).items()}
    return {**kept, "SHUNT_WAIT": "sleep", **added}


def limited(seconds: int, words: tuple[object, ...]) -> list[str]:
    return ["timeout", "--kill-after=5", str(seconds), *map(str, words)]


def run(*words: object, settings: Settings | None = None, status: int = 0, feed: str = "") -> str:
    """Gives standard output, or both outputs if the command is to fail."""
    done = subprocess.run(
        limited(CLIENT_SECONDS, words),
        input=feed,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=environment(settings),
    )
    both = done.stdout + done.stderr
    command = shlex.join(map(str, words))
    require(done.returncode == status, f"{both}{command}\nended with status {done.returncode}")
    return both if status else done.stdout


def free_ports(count: int = 1) -> int:
    """The first of some in a row. They are below those that the kernel gives to clients."""
    while True:
        first = random.randrange(10000, 32000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as probes:
            for port in range(first, first + count):
                probes.enter_context(socket.socket()).bind((LOOPBACK, port))
            return first


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@dataclass(frozen=True)
class Process:
    child: "subprocess.Popen[bytes]"
    log_file: Path

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")


@dataclass(frozen=True)
class Tls:
    """The server's certificate is for `name`. With a client's, the server demands one."""

    name: str
    ca: Path
    cert: Path
    key: Path
    client_cert: Path | None = None
    client_key: Path | None = None

    def one_way(self) -> "Tls":
        return replace(self, client_cert=None, client_key=None)

    def server_flags(self) -> list[str]:
        flags = ["--use_tls=true", f"--tls_cert_file={self.cert}", f"--tls_key_file={self.key}"]
        return flags + ([f"--ca_file={self.ca}"] if self.client_cert else [])

    def client_flags(self) -> list[str]:
        flags = ["--use_tls=true", "--use_test_ca=true", f"--server_host_override={self.name}"]
        own = [f"--cert_file={self.client_cert}", f"--key_file={self.client_key}"]
        return flags + [f"--ca_file={self.ca}"] + (own if self.client_cert else [])

    def server_settings(self) -> Settings:
        own = {"SHUNT_CERT_FILE": self.cert, "SHUNT_KEY_FILE": self.key}
        return {**own, **({"SHUNT_CA_FILE": self.ca} if self.client_cert else {})}

    def client_settings(self) -> Settings:
        trust = {"SHUNT_CA_FILE": self.ca, "SHUNT_SERVER_NAME": self.name}
        own = {"SHUNT_CERT_FILE": self.client_cert, "SHUNT_KEY_FILE": self.client_key}
        return {**trust, **(own if self.client_cert else {})}


CLIENT_NAME = "client.test"


def security_name(tls: Tls | None) -> str:
    return "plaintext" if not tls else "mutual TLS" if tls.client_cert else "TLS"


class Suite:
    def __init__(self, scratch: Path) -> None:
        self.build, self.peers = (Path(argument).resolve() for argument in sys.argv[1:3])
        self.scratch = scratch
        self.tally: Counter[str] = Counter()

    def test(
        self,
        name: str,
        check: Callable[Arguments, object],
        *arguments: Arguments.args,
        **named: Arguments.kwargs,
    ) -> None:
        try:
            check(*arguments, **named)
        except Failure as failure:
            for line in str(failure).splitlines()[-20:]:
                print(f"      {line}")
            self.record("FAIL", name)
        else:
            self.record("ok", name)

    def record(self, outcome: str, text: str) -> None:
        self.tally[outcome] += 1
        print(f"{outcome:<5} {text}", flush=True)

    def has_peer(self, path: str, name: str) -> bool:
        """Skips the tests called `name` if not."""
        if not (self.peers / path).exists():
            self.record("skip", f"{name}: fetch-grpc-peers.sh left no {path} in {self.peers}")
        return (self.peers / path).exists()

    def new_file(self) -> Path:
        with tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as file:
            return Path(file.name)

    @contextlib.contextmanager
    def started(self, *words: object, settings: Settings | None = None) -> Iterator[Process]:
        log_file = self.new_file()
        with log_file.open("wb") as log, subprocess.Popen(
            limited(SERVER_SECONDS, words), stdout=log, stderr=log, env=environment(settings)
        ) as child:
            try:
                yield Process(child, log_file)
            finally:
                child.terminate()

    @contextlib.contextmanager
    def serving(
        self, port: int, *words: object, settings: Settings | None = None
    ) -> Iterator[Process]:
        with self.started(*words, settings=settings) as server:
            becomes_true(lambda: server.child.poll() is not None or is_listening(port), 60)
            is_up = server.child.poll() is None and is_listening(port)
            require(is_up, f"{server.log()}{words[0]} does not listen on {LOOPBACK}:{port}")
            yield server

    def make_certificates(self) -> Tls:
        """For mutual TLS."""

        def make(name: str, *options: object) -> tuple[Path, Path]:
            cert, key = self.scratch / f"{name}.pem", self.scratch / f"{name}.key"
            kind = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
            run("openssl", *kind, "-subj", f"/CN={name}", "-out", cert, "-keyout", key, *options)
            return cert, key

        def issue(name: str) -> tuple[Path, Path]:
            extensions = ["-addext", f"subjectAltName=DNS:{name}"]
            extensions += ["-addext", "basicConstraints=CA:FALSE"]
            return make(name, "-CA", ca, "-CAkey", ca_key, *extensions)

        ca, ca_key = make("authority")
        return Tls("server.test", ca, *issue("server.test"), *issue(CLIENT_NAME))


def main(tests: Callable[[Suite], None]) -> None:
    if len(sys.argv) != 3:
        sys.exit(f"usage: {sys.argv[0]} BUILD_FOLDER PEERS_FOLDER")
    with tempfile.TemporaryDirectory(prefix="shunt-interop-") as scratch:
        suite = Suite(Path(scratch))
        absent = suite.build / "lib/shunt/libshunt-grpc.absent"
        if absent.exists():
            suite.record("skip", f"the grpc plugin was left out: {absent.read_text().strip()}")
        else:
            tests(suite)
    passed, failed, skipped = (suite.tally[outcome] for outcome in ("ok", "FAIL", "skip"))
    print(f"{Path(sys.argv[0]).stem}: {passed} passed, {failed} failed, {skipped} skipped")
    sys.exit(failed > 0)
