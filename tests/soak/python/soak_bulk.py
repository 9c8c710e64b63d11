"""A client's bulk, which the package shunt carries beside its message."""

from typing import Any

import shunt
from soak_state import REGION_BULK, Job


class Places:
    """One job sends from and receives into Shunt's memory, and the other from and into the heap."""

    def __init__(self, job: Job) -> None:
        self._source, self._into = (self._allocate(job) for _ in range(2))

    @staticmethod
    def _allocate(job: Job) -> memoryview:
        allocate: Any = shunt.empty if job.work == REGION_BULK else bytearray
        place = memoryview(allocate(job.size_max))
        place[:] = bytes(job.size_max)  # resident from the start
        return place

    def detach(self, message: Any) -> dict[str, Any]:
        """Moves the message's bulk out of it, and gives the call's arguments."""
        self._source[:message.size] = message.bulk
        message.ClearField("bulk")
        return {"bulk": {"bulk": self._source[:message.size]},
                "into": {"bulk": self._into[:message.size]}}

    def received(self, message: Any) -> bytes:
        return bytes(self._into[:message.size])
