"""prefill.py ADDRESS: fills a sequence's cache, and sends each layer while it computes the next."""

import sys
from collections.abc import Iterator

import numpy

import cache_pb2  # type: ignore[import]
import shunt
from pool import LAYERS, PAGE_SIZE, Pool

PROMPT_PAGES = 64


def compute(pool: Pool, table: list[int]) -> Iterator[object]:
    model = numpy.random.default_rng()
    for index in range(LAYERS):
        pool.layers[index][table] = model.integers(256, size=(len(table), PAGE_SIZE), dtype="u1")
        # With on_released the stream runs ahead of the decoder. A real server would learn from it
        # when these pages may go to another sequence.
        yield shunt.with_bulk(cache_pb2.Layer(sequence="prompt-1", index=index),
                              {"pages": pool.pages(index, table)}, on_released=lambda: None)


def main(address: str) -> int:
    pool = Pool()
    table = pool.allocate(PROMPT_PAGES) or []
    with shunt.insecure_channel(address) as channel:
        try:
            decoder = shunt.stub(channel, "cache.Decoder")
            receipt = decoder.Load(compute(pool, table), timeout=30, wait_for_ready=True)
        except shunt.RpcError as error:
            print(error, file=sys.stderr)
            return 1
        is_whole = receipt.checksum == pool.checksum(table)
        print(f"sent {LAYERS} layers of {len(table)} pages over {channel.lane()}; the decoder's "
              f"copy is {'the same' if is_whole else 'DIFFERENT'}")
    return 0 if is_whole else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:7100"))
