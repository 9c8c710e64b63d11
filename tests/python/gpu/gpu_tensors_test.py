"""GPU tensors between two processes, on whichever libcuda.so.1 loads: the stand-in, or a driver.

It is written on unittest, since a machine with a GPU may have no pytest. It needs no numpy or
grpcio either.
"""

import asyncio
import faulthandler
import hashlib
import importlib.util
import os
import random
import subprocess
import sys
import time
import unittest

import gpu_server
import producer
import shunt
from gpu_server import PAGE
from store_pb2 import Item

PATIENCE = 30  # seconds
SIZE = (1 << 20) + 5
DIRECT = "the peer's GPU memory is read by "  # only cuda_ipc says so
ports = {}


def setUpModule():
    server = unittest.enterModuleContext(subprocess.Popen(
        [sys.executable, gpu_server.__file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    ports["blocking"], ports["aio"] = map(int, server.stdout.readline().split())


def noise(size):
    return random.Random(size).randbytes(size)


def on_gpu(data):
    return producer.zeros(len(data)).write(data)


def eventually(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.002)


class Transfers:
    """A subclass gives connect(), and call() with the arguments of One()."""

    def setUp(self):
        self.address = f"127.0.0.1:{ports[self.interface]}"
        self.channel = self.connect(self.address)
        self.logs = shunt.stub(self.enterContext(shunt.insecure_channel(self.address)),
                               "store.Store").List
        list(self.logs(Item()))

    def tearDown(self):
        eventually(lambda: not producer.lent)

    def mirror(self, source, data, place, there="gpu", count=0):
        """The server must receive `data`."""
        reply = self.call(Item(text=there, count=count), bulk={"value": source},
                          into={"value": place}, timeout=PATIENCE)
        self.assertEqual(reply.text, hashlib.sha256(data).hexdigest())

    def check_direct(self, way):
        self.assertIn(DIRECT + way, self.channel.explain())
        eventually(lambda: any(DIRECT + way in line.text for line in self.logs(Item())))

    def test_gpu_to_gpu_goes_by_cuda_ipc(self):
        data, out = noise(SIZE), producer.zeros(SIZE)
        self.mirror(on_gpu(data), data, out)
        self.assertTrue(out.read() == data)
        self.check_direct("a legacy handle")

    def test_gpu_to_host_and_back(self):
        data, out = noise(SIZE), producer.zeros(SIZE)
        self.mirror(on_gpu(data), data, out, "host")
        self.assertTrue(out.read() == data)
        self.assertNotIn(DIRECT, self.channel.explain())

    def test_host_to_gpu_and_back(self):
        data, out = noise(SIZE), bytearray(SIZE)
        self.mirror(data, data, out)
        self.assertTrue(out == data)

    def test_gpu_to_gpu_is_staged_over_tcp(self):
        self.channel = self.connect(f"tcp://{self.address}")
        data, out = noise(SIZE), producer.zeros(SIZE)
        self.mirror(on_gpu(data), data, out)
        self.assertTrue(out.read() == data)
        self.assertNotIn(DIRECT, self.channel.explain())

    def test_pages_are_gathered_and_scattered(self):
        def pages(data, indices):
            return b"".join(data[index * PAGE:][:PAGE] for index in indices)

        data, sources, targets = noise(16 * PAGE), [9, 3, 15, 3, 0], [8, 6, 4, 2, 0]
        pool, sent = on_gpu(data), pages(data, sources)
        for select in (lambda tensor, indices: [tensor.part(i * PAGE, PAGE) for i in indices],
                       lambda tensor, indices: shunt.Pages(tensor, PAGE, indices)):
            out = producer.zeros(10 * PAGE)
            self.mirror(select(pool, sources), sent, select(out, targets), "pages")
            self.assertTrue(pages(out.read(), targets) == sent)
            self.assertFalse(any(pages(out.read(), range(1, 10, 2))))
        self.check_direct("a legacy handle")

    def test_empty_is_offered_by_dlpack_and_outlives_its_object(self):
        data, source, out = noise(SIZE), shunt.empty(SIZE, "cuda"), shunt.empty(SIZE, "cuda:0")
        self.assertEqual(source.__dlpack_device__(), (producer.DLPACK_CUDA, 0))
        producer.from_dlpack(source).write(data)
        self.mirror(source, data, out, "empty")
        tensor = producer.from_dlpack(out)
        del out
        self.assertTrue(tensor.read() == data)
        self.check_direct("a descriptor")

    def test_a_send_follows_the_producers_work(self):
        for there in ("gpu", "host"):
            source = producer.zeros(SIZE)
            fill = producer.LateFill(source, 7)
            self.mirror(source, b"\7" * SIZE, bytearray(SIZE), there)
            self.assertTrue(fill.could_start())
            self.assertEqual(source.streams, [1])

    def test_a_receive_follows_the_producers_work(self):
        for there in ("gpu", "host"):
            data, out = noise(SIZE), producer.zeros(SIZE)
            fill = producer.LateFill(out, 0xee)
            self.mirror(data, data, out, there)
            self.assertTrue(fill.could_start())
            self.assertTrue(out.read() == data)
            self.assertEqual(set(out.streams), {1})

    def test_a_handlers_read_and_reply_follow_its_work(self):
        data, out = noise(SIZE), producer.zeros(SIZE)
        self.mirror(on_gpu(data), data, out, count=9)
        self.assertTrue(out.read() == b"\x09" * SIZE)

    def test_a_tensor_that_is_not_where_it_claims_is_refused(self):
        with self.assertRaisesRegex(ValueError, "cannot reach the tensor's GPU memory"):
            self.mirror(producer.Tensor(id(self), 0, 8), b"", bytearray(8))

    def test_pytorch_tensors_on_a_side_stream(self):
        if producer.is_standin or not importlib.util.find_spec("torch"):
            self.skipTest("it takes PyTorch, and a real driver in place of the stand-in")
        import torch
        if not torch.cuda.is_available():
            self.skipTest("this PyTorch cannot use the GPU")

        expected = torch.full((SIZE,), 3, dtype=torch.bfloat16)
        data = bytes(expected.view(torch.uint8).tolist())
        with torch.cuda.stream(torch.cuda.Stream()):
            source = torch.zeros_like(expected, device="cuda")
            out = torch.from_dlpack(shunt.empty(len(data), source.device)).view(torch.bfloat16)
            torch.cuda._sleep(100_000_000)  # clock cycles
            source.fill_(3)
            out.fill_(5)
            self.mirror(source, data, out)
            self.assertTrue(torch.equal(out.cpu(), expected))
        self.assertIn(DIRECT, self.channel.explain())


class Blocking(Transfers, unittest.TestCase):
    interface = "blocking"

    def connect(self, address):
        return self.enterContext(shunt.insecure_channel(address))

    def call(self, request, **arguments):
        return shunt.stub(self.channel, "store.Store").One(request, **arguments)


class Aio(Transfers, unittest.TestCase):
    interface = "aio"

    def setUp(self):
        self.runner = self.enterContext(asyncio.Runner())
        super().setUp()

    def connect(self, address):
        channel = shunt.aio.insecure_channel(address)
        self.addCleanup(lambda: self.runner.run(channel.close()))
        return channel

    def call(self, request, **arguments):
        async def call():
            return await shunt.stub(self.channel, "store.Store").One(request, **arguments)

        return self.runner.run(call())


class Errors(unittest.TestCase):
    def error_of_empty(self, **environment):
        done = subprocess.run([sys.executable, "-c", "import shunt; shunt.empty(1, 'cuda')"],
                              env=os.environ | environment, capture_output=True, text=True,
                              timeout=PATIENCE)
        self.assertEqual(done.returncode, 1, done.stderr)
        return done.stderr.splitlines()[-1]

    def test_no_driver(self):
        load = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]
        if not subprocess.run(load, env=os.environ | {"LD_LIBRARY_PATH": ""},
                              capture_output=True).returncode:
            self.skipTest("this machine has a driver")
        self.assertRegex(self.error_of_empty(LD_LIBRARY_PATH=""),
                         "RuntimeError: there is no CUDA driver: libcuda.so.1")

    def test_no_visible_gpu(self):
        self.assertRegex(self.error_of_empty(CUDA_VISIBLE_DEVICES=""),
                         "RuntimeError: .*NO_DEVICE.*CUDA_VISIBLE_DEVICES")

    def test_no_such_gpu(self):
        with self.assertRaisesRegex(RuntimeError, "there is no GPU 99"):
            shunt.empty(1, "cuda:99")

    def test_gpu_memory_is_no_buffer(self):
        with self.assertRaisesRegex(BufferError, "on a GPU; take it by DLPack"):
            memoryview(shunt.empty(1, "cuda"))


if __name__ == "__main__":
    faulthandler.dump_traceback_later(300, exit=True)
    result = unittest.main(exit=False, verbosity=2).result
    failed, skipped = len(result.failures + result.errors), len(result.skipped)
    print(f"gpu_tensors_test: {max(result.testsRun - failed - skipped, 0)} passed, "
          f"{failed} failed, {skipped} skipped")
    sys.exit(failed > 0)
