"""The other process of gpu_tensors_test. It prints the ports of a blocking and an aio server.

One() reads a value into the kind of memory that the request's text names, and replies from there.
The reply's text is a digest of what arrived. With a count, work is pending on that memory both
times: first it is to be overwritten, and then to be filled with the count.
List() gives what has been logged since it was last called.
"""

import asyncio
import hashlib
import logging
import logging.handlers
import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import producer
import shunt
from store_pb2 import Item

PAGE = 16384
records = queue.SimpleQueue()


class Place:
    def __init__(self, request, size):
        self.count = request.count
        if request.text == "host":
            self.bulk = bytearray(size)
            self.read = lambda: self.bulk
        elif request.text == "empty":
            self.bulk = shunt.empty(size, "cuda")
            self.read = producer.from_dlpack(self.bulk).read
        elif request.text == "pages":
            self.bulk = [producer.zeros(PAGE) for _ in range(size // PAGE)]
            self.read = lambda: b"".join(page.read() for page in self.bulk)
        else:
            self.bulk = producer.zeros(size)
            self.read = self.bulk.read
        if self.count:
            producer.LateFill(self.bulk, 0xee)

    def reply(self):
        digest = hashlib.sha256(self.read()).hexdigest()
        if self.count:
            producer.LateFill(self.bulk, self.count)
        return shunt.with_bulk(Item(text=digest), {"value": self.bulk})


class Store:
    @shunt.bulk("value")
    def One(self, request, context):
        place = Place(request, context.bulk("value").size)
        context.bulk("value").read_into(place.bulk)
        return place.reply()

    def List(self, request, context):
        while not records.empty():
            yield Item(text=records.get().getMessage())


class AsyncStore(Store):
    @shunt.bulk("value")
    async def One(self, request, context):
        place = Place(request, context.bulk("value").size)
        await context.bulk("value").read_into(place.bulk)
        return place.reply()


async def serve_until_input_ends():
    blocking, on_loop = shunt.server(ThreadPoolExecutor(2)), shunt.aio.server()
    shunt.add_servicer(Store(), blocking, "store.Store")
    shunt.add_servicer(AsyncStore(), on_loop, "store.Store")
    ports = [server.add_insecure_port("127.0.0.1:0") for server in (blocking, on_loop)]
    blocking.start()
    await on_loop.start()
    print(*ports, flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await on_loop.stop(None)
    blocking.stop(None)


if __name__ == "__main__":
    logging.getLogger("shunt").setLevel(logging.INFO)
    logging.getLogger("shunt").addHandler(logging.handlers.QueueHandler(records))
    asyncio.run(serve_until_input_ends())
