"""PyTorch's tensors on the CPU, as bulk. `make test-torch` installs PyTorch and runs this."""

import array
import contextlib
import gc
import multiprocessing
import re
import subprocess
import threading
import weakref
from pathlib import Path

import pytest

import shunt
import store_pb2_grpc
from store_pb2 import Item
from support import PATIENCE, command_for, eventually, on_a_loop, serving_async

torch = pytest.importorskip("torch", reason="this Python has no PyTorch; run make test-torch")

MIB = 1 << 20


def as_bytes(tensor):
    return tensor.reshape(-1).view(torch.uint8)


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(1))


@shunt.bulk("value")
def mirror(request, context):
    out = torch.empty(context.bulk("value").size, dtype=torch.uint8)
    context.bulk("value").read_into(out)
    return shunt.with_bulk(request, {"value": out})


@pytest.mark.parametrize("name", ["uint8", "bool", "int64", "float16", "bfloat16", "float32",
                                  "complex64", "float8_e4m3fn"])
def test_a_tensor_goes_there_and_back(serve, lane, name):
    if not hasattr(torch, name):
        pytest.skip(f"PyTorch {torch.__version__} has no {name}")
    stub, whole = serve(lane=lane, One=mirror).stub, noise(4, 512, 256) % 100
    try:
        whole = whole.to(getattr(torch, name))
        whole.__dlpack__()
    except RuntimeError as error:
        pytest.skip(f"PyTorch {torch.__version__} cannot export {name}: {error}")
    for sent in (whole, whole[1:3], whole[2, 3, 4], whole[:0]):
        out = torch.zeros_like(sent)
        stub.One(Item(), bulk={"value": sent}, into={"value": out})
        assert torch.equal(as_bytes(out), as_bytes(sent))


@on_a_loop
async def test_asyncio(lane):
    @shunt.bulk("value")
    async def double(request, context):
        tensor = torch.empty(MIB, dtype=torch.bfloat16)
        await context.bulk("value").read_into(tensor)
        return shunt.with_bulk(request, {"value": tensor * 2})

    sent, out = noise(MIB).bfloat16(), torch.zeros(MIB, dtype=torch.bfloat16)
    async with serving_async(lane, One=double) as pair:
        await pair.stub.One(Item(), bulk={"value": sent}, into={"value": out})
    assert torch.equal(out, sent * 2)


@pytest.mark.parametrize("lane", ["shm", "tcp"])
def test_a_tensor_is_read_where_it_lies(serve, lane):
    """A copy that was made when the call began would hold the old values."""
    sent, out = torch.zeros(2, 4 * MIB, dtype=torch.bfloat16)

    @shunt.bulk("value")
    def change_and_read(request, context):
        sent.fill_(3)
        context.bulk("value").read_into(out)
        return request

    serve(lane=lane, One=change_and_read).stub.One(Item(), bulk={"value": sent})
    assert out.eq(3).all()


def test_no_memory_is_taken_for_a_copy():
    """The server is another process, so that the peak is the client's alone."""
    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    sent = torch.full((64 * MIB,), 3, dtype=torch.bfloat16)
    out = torch.ones_like(sent)
    with other_process() as address, shunt.insecure_channel(address) as channel:
        Path("/proc/self/clear_refs").write_text("5")
        before = peak()
        store_pb2_grpc.StoreStub(channel).One(Item(), bulk={"value": sent}, into={"value": out})
        assert peak() - before < 32 * MIB
    assert torch.equal(out, sent)


@contextlib.contextmanager
def other_process():
    script = """
        import sys, shunt, support

        @shunt.bulk("value")
        def mirror(request, context):
            out = bytearray(context.bulk("value").size)
            context.bulk("value").read_into(out)
            return shunt.with_bulk(request, {"value": out}, on_released=int)

        with support.serving(One=mirror) as pair:
            print(pair.address, flush=True)
            sys.stdin.readline()
    """
    with subprocess.Popen(command_for(script), stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.communicate("\n", timeout=PATIENCE)
    assert server.returncode == 0


def test_pages_are_gathered_and_scattered(serve, lane):
    stub, pool = serve(lane=lane, One=mirror).stub, noise(32, 2, 16, 64).bfloat16()
    sources, targets, size = [9, 3, 31, 3, 0], [8, 6, 4, 2, 0], len(as_bytes(pool[0]))
    for select in (lambda tensor, indices: [tensor[index] for index in indices],
                   lambda tensor, indices: shunt.Pages(tensor, size, indices),
                   lambda tensor, indices: shunt.Pages(tensor, size, torch.tensor(indices))):
        out = torch.zeros_like(pool)
        stub.One(Item(), bulk={"value": select(pool, sources)},
                 into={"value": select(out, targets)})
        assert torch.equal(out[targets], pool[sources]) and not out[1::2].any()


def views_of(memory):
    views = torch.from_dlpack(memory), torch.frombuffer(memory, dtype=torch.uint8)
    assert views[0].data_ptr() == views[1].data_ptr() and views[0].shape == (len(memory),)
    return views


@pytest.mark.parametrize("kept", [0, 1])
def test_a_tensor_on_empty_keeps_its_memory(serve, kept):
    sent, out = (views_of(shunt.empty(MIB, torch.device("cpu")))[kept].view(torch.bfloat16)
                 for _ in range(2))
    gc.collect()
    sent.copy_(noise(MIB // 2))
    serve(One=mirror).stub.One(Item(), bulk={"value": sent}, into={"value": out})
    assert torch.equal(out, noise(MIB // 2).bfloat16())


@pytest.mark.parametrize("kept", [0, 1])
def test_a_tensor_on_a_received_object_keeps_its_memory(serve, lane, kept):
    tensors = []

    @shunt.bulk("value")
    def keep(request, context):
        tensors.append(views_of(context.bulk("value"))[kept])
        return shunt.with_bulk(request, {"value": tensors[-1]})

    pair = serve(lane=lane, One=keep)
    for fill in (1, 2):
        _, call = pair.stub.One.with_call(Item(), bulk={"value": bytes([fill]) * MIB},
                                          into={"value": None})
        tensors.append(views_of(call.bulk("value"))[kept])
    del call
    pair.channel.close()
    pair.server.stop(None)
    gc.collect()
    assert [tensor.unique().tolist() for tensor in tensors] == [[1], [1], [2], [2]]


@pytest.mark.parametrize("drop", [id, torch.Tensor.set_,
                                  lambda tensor: setattr(tensor, "data", noise(1))])
def test_a_tensors_memory_is_held_for_its_call_and_no_longer(serve, drop):
    go_on = threading.Event()

    @shunt.bulk("value")
    def late(request, context):
        go_on.wait(PATIENCE)
        return mirror(request, context)

    memory = array.array("B", b"x" * MIB)
    gone = weakref.ref(memory)
    tensor = torch.frombuffer(memory, dtype=torch.uint8)
    future = serve(One=late).stub.One.future(Item(), bulk={"value": tensor})
    drop(tensor)
    del memory, tensor
    gc.collect()
    is_held = gone() is not None
    go_on.set()
    assert is_held
    assert future.result().value == b"x" * MIB
    eventually(lambda: gone() is None)


REFUSED = {
    "transposed": (lambda: torch.ones(4, 4).T, "not contiguous"),
    "strided": (lambda: torch.ones(8)[::2], "not contiguous"),
    "expanded": (lambda: torch.ones(1).expand(8), "not contiguous"),
    "channels last": (lambda: torch.ones(2, 3, 4, 4).to(memory_format=torch.channels_last),
                      "not contiguous"),
    "requires grad": (lambda: torch.ones(4, requires_grad=True), "detach"),
    "parameter": (lambda: torch.nn.Linear(2, 2).weight, "detach"),
    "conjugated": (lambda: torch.ones(4, dtype=torch.complex64).conj(), "conj"),
    "negated": (lambda: torch._neg_view(torch.ones(4)), "resolve_neg"),
    "part of a conjugate": (lambda: torch.tensor([1 + 2j]).conj().imag, "resolve_neg"),
    "sparse": (lambda: torch.ones(4).to_sparse(), "layout"),
    "meta": (lambda: torch.ones(4, device="meta"), "meta"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(serve, kind):
    pair, (make, part) = serve(), REFUSED[kind]
    for argument in ("bulk", "into"):
        for value in (make(), [make()], shunt.Pages(make(), 4, [0])):
            with pytest.raises((ValueError, BufferError, RuntimeError), match=part):
                pair.stub.One(Item(), **{argument: {"value": value}})
    assert not pair.pool._threads


def test_the_remedies_give_the_values(serve):
    stub, plain = serve(One=mirror).stub, torch.tensor([1 + 2j, 3 - 4j])
    for sent, values in ((plain.conj().resolve_conj(), [1 - 2j, 3 + 4j]),
                         (plain[:1].conj().imag.resolve_neg(), [-2]),
                         (plain.real.contiguous(), [1, 3]),
                         (torch.ones(2, requires_grad=True).detach(), [1, 1])):
        out = torch.zeros_like(sent)
        stub.One(Item(), bulk={"value": sent}, into={"value": out})
        assert out.tolist() == values


class Remote(torch.utils.data.Dataset):
    """Each item is a row of `rows` that has been to the server and back."""

    def __init__(self, address, rows):
        self.address, self.rows, self.stub = address, rows, None

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        self.stub = self.stub or store_pb2_grpc.StoreStub(shunt.insecure_channel(self.address))
        out = torch.empty_like(self.rows[index])
        try:
            self.stub.One(Item(), bulk={"value": self.rows[index]}, into={"value": out},
                          timeout=PATIENCE)
        except shunt.RpcError as error:  # a DataLoader passes on only errors made from a string
            raise RuntimeError(error.details()) from None
        return out


def load(dataset, method):
    return torch.utils.data.DataLoader(dataset, batch_size=2, num_workers=2, timeout=2 * PATIENCE,
                                       multiprocessing_context=multiprocessing.get_context(method))


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers_call_beside_a_live_channel(serve, method):
    pair, expected = serve(One=mirror), noise(8, MIB // 4)
    rows = torch.from_dlpack(shunt.empty(2 * MIB)).view(8, -1).copy_(expected)
    replies = pair.stub.List(Item(count=1000, value=bytes(100_000)))
    batches = []
    for batch in load(Remote(pair.address, rows), method):
        batches.append(torch.empty_like(batch))
        pair.stub.One(Item(), bulk={"value": batch}, into={"value": batches[-1]})
    assert torch.equal(torch.cat(batches), expected)
    assert [reply.count for reply in replies] == list(range(1000))


@pytest.mark.filterwarnings("ignore:.*use of fork", "ignore:Got pickle error")
@pytest.mark.parametrize("method, part", [("fork", "forked child"), ("spawn", "pickle")])
def test_a_worker_is_told_that_it_cannot_use_its_parents_channel(serve, method, part):
    pair = serve(One=mirror)
    dataset = Remote(pair.address, noise(2, 8))
    assert torch.equal(dataset[0], dataset.rows[0])
    with pytest.raises(Exception, match=part):
        list(load(dataset, method))
    assert torch.equal(dataset[1], dataset.rows[1])
