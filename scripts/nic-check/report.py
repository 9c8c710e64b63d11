"""The report, which goes to the terminal and to a file as it grows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from hosts import CheckError


class Report:
    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.failures: list[str] = []
        self.notes: list[str] = []

    def say(self, text: str = "") -> None:
        print(text, flush=True)
        print(text, file=self.file, flush=True)

    def heading(self, text: str) -> None:
        self.say(f"\n== {text}")

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        widths = [max(map(len, column)) for column in zip(*rows)]
        for row in rows:
            self.say("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """A step that fails is noted, and the check goes on."""
        try:
            yield
        except CheckError as error:
            self.failures.append(f"{name}: {error}")

    def conclude(self) -> None:
        self.heading("Result")
        for note in self.notes:
            self.say(note)
        for failure in self.failures:
            self.say(f"FAILED: {failure}")
        self.say("The check failed." if self.failures else "The check passed.")
