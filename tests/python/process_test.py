"""Signals, fork, exit and garbage collection. No order of them may crash or hang Python."""

import pickle
import random
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import shunt
from store_pb2 import Item
from store_pb2_grpc import StoreStub
from support import PATIENCE, command_for, eventually, run_script

PRELUDE = """
import asyncio, gc, os, sys, threading, time, numpy, shunt, support
from store_pb2 import Item
from store_pb2_grpc import StoreStub
"""


def hang(request, context):
    eventually(lambda: not context.is_active())
    return iter(())


@pytest.mark.parametrize("wait", [
    "stub.One(Item(), bulk={'value': bytearray(1 << 20)})",
    "stub.One.with_call(Item(), into={'value': None})",
    "stub.One.future(Item()).result()",
    "stub.One.future(Item(), into={'value': None}).result()",
    "stub.One.future(Item()).initial_metadata()",
    "next(stub.List(Item()))",
    "stub.Gather(iter([Item()]))",
])
def test_ctrl_c_ends_a_blocking_call(serve, wait):
    pair = serve(One=hang, List=hang, Gather=hang)
    script = f"""{PRELUDE}
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
stub = StoreStub(shunt.insecure_channel({pair.address!r}))
try:
    {wait}
except KeyboardInterrupt:
    print(next(stub.Chat(iter([Item(count=7)]))).count)
"""
    with subprocess.Popen(command_for(script), stdout=subprocess.PIPE) as child:
        eventually(lambda: pair.pool._threads)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=PATIENCE / 2)[0] == b"7\n" and child.returncode == 0


def test_a_future_goes_on_after_ctrl_c(serve):
    assert run_script(PRELUDE + """
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
go_on = threading.Event()
future = StoreStub(shunt.insecure_channel(sys.argv[1])).One.future(
    Item(value=b"abc"), into={"value": lambda reply, size: go_on.wait() and None})
try:
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    future.result()
except KeyboardInterrupt:
    threading.Timer(0.1, go_on.set).start()
print(future.result() == Item(), bytes(future.bulk("value")))
""", serve().address) == "True b'abc'\n"


def test_a_forked_child_is_refused_its_parents_handles_and_makes_its_own(serve):
    assert run_script(PRELUDE + """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads
stub, unused = (StoreStub(shunt.insecure_channel(sys.argv[1])) for _ in range(2))
array = numpy.frombuffer(shunt.empty(1 << 20), numpy.uint8)
array[:] = 5
future = stub.One.future(Item(), bulk={"value": array})
replies = stub.List(Item(count=3))
next(replies)
if os.fork() == 0:
    for use in (lambda: stub.One(Item()), lambda: next(replies), future.result, future.cancel,
                future.done, future.initial_metadata):
        with support.fails_with("FAILED_PRECONDITION", "forked child"):
            use()
    del future, replies, stub
    gc.collect()
    print(set(unused.One(Item(), bulk={"value": array}).value), flush=True)
    del array
    sys.exit()
print(os.wait()[1], len(list(replies)), set(future.result().value), stub.One(Item(count=1)).count)
""", serve().address) == "{5}\n0 2 {5} 1\n"


def test_a_childs_exit_leaves_its_parents_servers_running():
    assert run_script(PRELUDE + """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)

async def main():
    async with support.serving_async() as pair:
        await pair.stub.One(Item())
        if os.fork() == 0:
            blocking.server.stop(None)
            threading._shutdown()
            import atexit
            atexit._run_exitfuncs()
            os._exit(0)
        print(os.wait()[1], (await pair.stub.One(Item(count=1))).count)

with support.serving() as blocking:
    asyncio.run(main())
    print(blocking.stub.One(Item(count=2)).count)
""") == "0 1\n2\n"


@pytest.mark.parametrize("lane", ["shm", "tcp"])
def test_a_program_may_end_amid_transfers(lane):
    run_script(PRELUDE + f"""
import itertools

@shunt.bulk("value")
def chat(requests, context):
    for request in requests:
        yield shunt.with_bulk(request, {{"value": context.bulk("value")}})

def endless():
    return (shunt.with_bulk(Item(), {{"value": numpy.ones(1 << 22)}}) for _ in itertools.count())

def read(replies):
    try:
        for _ in replies:
            pass
    except shunt.RpcError:
        pass

from concurrent.futures import ThreadPoolExecutor
server = shunt.server(ThreadPoolExecutor(4))
address = support._prepare(server, support.Echo(), {{"Chat": chat}}, {lane!r})[1]
server.start()
stub = StoreStub(shunt.insecure_channel(address))
idle = stub.Chat(iter(threading.Event().wait, None))
replies = stub.Chat(endless(), into={{"value": numpy.empty(1 << 22)}})
next(replies)
threading.Thread(target=read, args=(replies,), daemon=True).start()

async def leave_open():
    global call
    call = StoreStub(shunt.aio.insecure_channel(address)).Chat(endless(), into={{"value": None}})
    await call.read()

asyncio.run(leave_open())
""")


def test_an_event_loops_server_may_outlive_the_main_thread():
    assert run_script(PRELUDE + """
started = threading.Event()

async def main():
    async with support.serving_async() as pair:
        started.set()
        while threading.main_thread().is_alive():
            await pair.stub.One(Item())
        await asyncio.sleep(0.1)
        print((await pair.stub.One(Item(count=1))).count)

threading.Thread(target=asyncio.run, args=(main(),)).start()
started.wait()
""") == "1\n"


def test_asyncio_needs_no_thread():
    assert run_script(PRELUDE + """
async def main():
    before = set(os.listdir("/proc/self/task"))
    async with support.serving_async() as pair:
        await pair.stub.One(Item(), bulk={"value": bytes(1 << 20)}, into={"value": None})
        await pair.stub.Gather(iter([Item()]))
        print(set(os.listdir("/proc/self/task")) - before)

asyncio.run(main())
""") == "set()\n"


def test_nothing_stays_behind_without_the_collector():
    assert run_script(PRELUDE + """
@shunt.bulk("value")
def mirror(request, context):
    return shunt.with_bulk(request, {"value": context.bulk("value")})

async def use_asyncio(address):
    stub = StoreStub(shunt.aio.insecure_channel(address))
    await stub.One(Item(), bulk={"value": bytes(1 << 18)}, into={"value": None})
    await stub.Chat(iter([Item()])).read()
    del stub
    await asyncio.sleep(0.01)

def use():
    with support.serving(One=mirror) as pair:
        stub = StoreStub(shunt.insecure_channel(pair.address))
        stub.One.future(Item(), bulk={"value": shunt.empty(1 << 18)}, into={"value": None}).result()
        next(stub.Chat(iter([shunt.with_bulk(Item(), {"value": bytes(1 << 18)})])))
        asyncio.run(use_asyncio(pair.address))

def count():
    ours = sum(type(each).__name__ in ("Rpc", "Watch", "LoopWatch", "Connector", "Driver", "Bulk")
               for each in gc.get_objects())
    return ours, len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

use()
gc.collect()
gc.disable()
before = count()
for _ in range(5):
    use()
try:
    support.eventually(lambda: all(now <= then for now, then in zip(count(), before)))
except AssertionError:
    print(before, count())
""") == ""


def test_handles_cannot_be_pickled():
    for handle in (shunt.insecure_channel("a:1"), shunt.server(ThreadPoolExecutor(1)),
                   StoreStub(shunt.aio.insecure_channel("a:1")), shunt.empty(1)):
        with pytest.raises(TypeError, match="cannot be pickled"):
            pickle.dumps(handle)


@pytest.mark.parametrize("seed", range(3))
def test_no_call_sees_anothers_bytes_whatever_is_cancelled_dropped_or_closed(serve, lane, seed):
    """Every value is one byte repeated, and its message says which."""
    wrong = []

    def check(message, value):
        if (numpy.frombuffer(value, numpy.uint8) != message.count).any():
            wrong.append(message)

    @shunt.bulk("value")
    def mirror(request, context):
        check(request, context.bulk("value"))
        return shunt.with_bulk(request, {"value": context.bulk("value")})

    @shunt.bulk("value")
    def chat(requests, context):
        return (mirror(request, context) for request in requests)

    address = f"{lane}://{serve(One=mirror, Chat=chat, threads=16).address}"
    channels, checked = [shunt.insecure_channel(address)], []

    def start(chance):
        stub, count = StoreStub(channels[0]), chance.randrange(256)
        array = numpy.full(chance.choice([10, 40_000, 400_000]), count, numpy.uint8)
        options = {"timeout": chance.choice([None, None, 0.002]), "into": {"value": None}}
        if chance.random() < 0.5:
            return stub.One.future(Item(count=count), bulk={"value": array}, **options), False
        return stub.Chat(iter([shunt.with_bulk(Item(count=count), {"value": array})] * 3),
                         **options), True

    def step(chance, calls):
        action = chance.random()
        if action < 0.4 or not calls:
            calls.append(start(chance))
        elif action < 0.8:
            call, streams = calls.pop(chance.randrange(len(calls)))
            checked.append(check(next(call) if streams else call.result(), call.bulk("value")))
        elif action < 0.9:
            threading.Thread(target=chance.choice(calls)[0].cancel).start()
        elif action < 0.98:
            calls.pop(0)
        else:
            old, channels[0] = channels[0], shunt.insecure_channel(address)
            old.close()
        del calls[:-3]

    def play(chance):
        calls = []
        for _ in range(150):
            try:
                step(chance, calls)
            except (shunt.RpcError, shunt.FutureCancelledError):
                pass
            except ValueError as error:
                assert "closed channel" in str(error)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(play, [random.Random(seed * 3 + thread) for thread in range(3)]))
    assert wrong == [] and len(checked) > 20
