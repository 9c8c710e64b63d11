"""A paged cache, as both processes have one."""

import random
import threading
import zlib
from typing import Any

import numpy

import shunt

LAYERS = 32
PAGES = 256
PAGE_SIZE = 16384


class Pool:
    def __init__(self) -> None:
        # For a GPU: torch.from_dlpack(shunt.empty(size, "cuda")), or any contiguous tensor.
        memory: list[Any] = [shunt.empty(PAGES * PAGE_SIZE) for _ in range(LAYERS)]
        self.layers = [numpy.frombuffer(each, numpy.uint8).reshape(PAGES, -1) for each in memory]
        self._free = random.sample(range(PAGES), PAGES)
        self._lock = threading.Lock()

    def allocate(self, count: int) -> list[int] | None:
        """A page table, which holds for every layer; None if there is no room."""
        with self._lock:
            if count > len(self._free):
                return None
            table, self._free = self._free[:count], self._free[count:]
        return table

    def free(self, table: list[int]) -> None:
        with self._lock:
            self._free += table

    def pages(self, layer: int, table: list[int]) -> shunt.Pages:
        return shunt.Pages(self.layers[layer], PAGE_SIZE, table)

    def checksum(self, table: list[int]) -> int:
        crc = 0
        for layer in self.layers:
            crc = zlib.crc32(layer[table].tobytes(), crc)
        return crc
