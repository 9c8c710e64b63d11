"""decode.py ADDRESS: receives each sequence's cache straight into its own pages."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cache_pb2  # type: ignore[import]
import shunt
from pool import LAYERS, PAGE_SIZE, Pool


class Decoder:
    def __init__(self) -> None:
        self.pool = Pool()

    @shunt.bulk("pages")
    def Load(self, layers: Iterator[Any], context: shunt.ServicerContext) -> Any:
        table: list[int] = []
        count = 0
        try:
            for layer in layers:
                pages = context.bulk("pages")
                if count == 0:
                    table = self.allocate(pages.size // PAGE_SIZE, context)
                if layer.index != count or count == LAYERS or pages.size != len(table) * PAGE_SIZE:
                    context.abort(shunt.StatusCode.INVALID_ARGUMENT, f"layer {count} does not fit")
                pages.read_into(self.pool.pages(count, table))
                count += 1
            if count != LAYERS:
                context.abort(shunt.StatusCode.INVALID_ARGUMENT, f"only {count} layers came")
            # A real server would decode from these pages, and free them when the sequence ends.
            return cache_pb2.Receipt(checksum=self.pool.checksum(table))
        finally:
            self.pool.free(table)

    def allocate(self, count: int, context: shunt.ServicerContext) -> list[int]:
        table = self.pool.allocate(count)
        if table is None:
            context.abort(shunt.StatusCode.RESOURCE_EXHAUSTED, f"{count} pages are not free")
        return table


def main(address: str) -> None:
    server = shunt.server(ThreadPoolExecutor(4))
    shunt.add_servicer(Decoder(), server, "cache.Decoder")
    print(f"listening on port {server.add_insecure_port(address)}", flush=True)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:7100")
