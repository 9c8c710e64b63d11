"""Servers for the tests. Each lives in the test's process, or in one that run_script() starts."""

import asyncio
import contextlib
import functools
import os
import subprocess
import sys
import textwrap
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import shunt
import store_pb2_grpc
from store_pb2 import Item

PATIENCE = 30  # seconds


class Echo(store_pb2_grpc.StoreServicer):
    def One(self, request, context):
        return request

    def List(self, request, context):
        for count in range(request.count):
            yield Item(count=count, value=request.value)

    def Gather(self, requests, context):
        return Item(text="".join(request.text for request in requests))

    def Chat(self, requests, context):
        yield from requests


class AsyncEcho(store_pb2_grpc.StoreServicer):
    async def One(self, request, context):
        return request

    async def List(self, request, context):
        for count in range(request.count):
            yield Item(count=count, value=request.value)

    async def Gather(self, requests, context):
        return Item(text="".join([request.text async for request in requests]))

    async def Chat(self, requests, context):
        while (request := await context.read()) is not shunt.aio.EOF:
            await context.write(request)


def _prepare(server, servicer, methods, lane):
    vars(servicer).update(methods)
    store_pb2_grpc.add_StoreServicer_to_server(servicer, server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    return address, f"{lane}://{address}" if lane else address


def _split(arguments):
    methods = {name: value for name, value in arguments.items() if name[0].isupper()}
    return methods, {name: value for name, value in arguments.items() if name not in methods}


@contextlib.contextmanager
def serving(lane=None, threads=4, **arguments):
    """Arguments in capitals replace Echo's methods, and the others go to shunt.server()."""
    methods, options = _split(arguments)
    with ThreadPoolExecutor(threads) as pool:
        server = shunt.server(pool, **options)
        address, target = _prepare(server, Echo(), methods, lane)
        server.start()
        try:
            with shunt.insecure_channel(target) as channel:
                yield types.SimpleNamespace(server=server, address=address, target=target,
                                            channel=channel, pool=pool,
                                            stub=store_pb2_grpc.StoreStub(channel))
        finally:
            server.stop(None)


@contextlib.asynccontextmanager
async def serving_async(lane=None, client_interceptors=None, **arguments):
    methods, options = _split(arguments)
    server = shunt.aio.server(**options)
    address, target = _prepare(server, AsyncEcho(), methods, lane)
    await server.start()
    try:
        async with shunt.aio.insecure_channel(target, interceptors=client_interceptors) as channel:
            yield types.SimpleNamespace(server=server, address=address, channel=channel,
                                        stub=store_pb2_grpc.StoreStub(channel))
    finally:
        await server.stop(None)


def on_a_loop(test):
    """Runs a coroutine as a test. An error that the loop would only log fails it."""
    async def watched(errors, arguments):
        asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))
        await asyncio.wait_for(test(**arguments), PATIENCE)

    @functools.wraps(test)
    def run(**arguments):
        errors = []
        asyncio.run(watched(errors, arguments))
        assert errors == []

    return run


@contextlib.contextmanager
def fails_with(code, part=""):
    with pytest.raises(shunt.RpcError) as raised:
        yield raised
    assert raised.value.code() is getattr(shunt.StatusCode, code), raised.value
    assert part in raised.value.details()


def eventually(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.002)


def noise(size, seed=1):
    return numpy.random.default_rng(seed).integers(0, 256, size, dtype=numpy.uint8)


def command_for(script):
    return [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(script)]


def run_script(script, *arguments, **environment):
    """Gives what it printed. It must end well, and write nothing to stderr."""
    done = subprocess.run([*command_for(script), *arguments], capture_output=True, text=True,
                          timeout=2 * PATIENCE, env=os.environ | environment)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout
