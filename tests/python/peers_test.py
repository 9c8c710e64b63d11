"""Credentials, grpcio at the other end, and the services that every server has."""

import json
import os
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import shunt
from store_pb2 import Item
from store_pb2_grpc import StoreStub, add_StoreServicer_to_server
from support import PATIENCE, Echo, fails_with, noise, on_a_loop, run_script

KEY = b"5a" * 32


class Who(Echo):
    def One(self, request, context):
        return Item(text=dict(context.invocation_metadata()).get("authorization", ""),
                    parts=context.peer_identities() or [])


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """A key and a certificate that signs itself, for each name."""
    folder = tmp_path_factory.mktemp("keys")

    def make(name):
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                        "ec_paramgen_curve:P-256", "-nodes", "-subj", f"/CN={name}", "-addext",
                        f"subjectAltName=DNS:{name}", "-keyout", "key", "-out", "cert"],
                       cwd=folder, check=True, capture_output=True)
        return (folder / "key").read_bytes(), (folder / "cert").read_bytes()

    return {name: make(name) for name in ("server.test", "client.test")}


@pytest.fixture
def listen():
    """listen(library, credentials, ...) gives an address for each, all of one server."""
    servers = []

    def start(library, *credentials):
        server = library.server(ThreadPoolExecutor(2))
        add_StoreServicer_to_server(Who(), server)
        ports = [server.add_secure_port("127.0.0.1:0", each) if each
                 else server.add_insecure_port("127.0.0.1:0") for each in credentials]
        server.start()
        servers.append(server)
        return [f"127.0.0.1:{port}" for port in ports]

    yield start
    for server in servers:
        server.stop(None).wait()


NAMED = [("grpc.ssl_target_name_override", "server.test")]
PAIRS = [(shunt, shunt), (shunt, grpc), (grpc, shunt)]


@pytest.mark.parametrize("client, server", PAIRS)
def test_mutual_tls_with_a_token(listen, pem, client, server):
    address, = listen(server, server.ssl_server_credentials([pem["server.test"]],
                                                            pem["client.test"][1], True))
    credentials = client.composite_channel_credentials(
        client.ssl_channel_credentials(pem["server.test"][1], *pem["client.test"]),
        client.access_token_call_credentials("secret"))
    with client.secure_channel(address, credentials, NAMED) as channel:
        assert StoreStub(channel).One(Item()) == Item(text="Bearer secret", parts=[b"client.test"])
    for refused, options in ((client.ssl_channel_credentials(pem["server.test"][1]), NAMED),
                             (client.ssl_channel_credentials(None, *pem["client.test"]), NAMED),
                             (credentials, None)):
        with client.secure_channel(address, refused, options) as channel:
            with pytest.raises(grpc.RpcError) as raised:
                StoreStub(channel).One(Item(), timeout=PATIENCE)
            assert raised.value.code().name in ("UNAVAILABLE", "UNAUTHENTICATED")


def test_each_port_has_its_own_credentials(listen):
    keyed, plain = listen(shunt, shunt.psk_server_credentials(KEY), None)
    assert StoreStub(shunt.secure_channel(keyed, shunt.psk_channel_credentials(KEY))).One(Item()) \
        == StoreStub(shunt.insecure_channel(plain)).One(Item())
    for channel in (shunt.insecure_channel(keyed),
                    shunt.secure_channel(plain, shunt.psk_channel_credentials(KEY))):
        with pytest.raises(shunt.RpcError):
            StoreStub(channel).One(Item())
    assert KEY.decode() not in repr(shunt.psk_channel_credentials(KEY))


@pytest.mark.parametrize("make", [lambda: shunt.psk_server_credentials(b""),
                                  lambda: shunt.ssl_server_credentials([(b"no", b"pem")])])
def test_bad_credentials_open_no_port(listen, make):
    with pytest.raises(RuntimeError, match="Failed to bind"):
        listen(shunt, make())


def test_grpcios_credentials_are_refused_by_name():
    with pytest.raises(TypeError, match="shunt.ChannelCredentials"):
        shunt.secure_channel("127.0.0.1:1", grpc.ssl_channel_credentials())


def test_a_token_never_leaves_in_the_clear(listen):
    stub = StoreStub(shunt.insecure_channel(*listen(shunt, None)))
    with fails_with("UNAUTHENTICATED", "secure channel"):
        stub.One(Item(), credentials=shunt.access_token_call_credentials("secret"))


@pytest.mark.parametrize("timeout", [9.2e18, float("inf")])
def test_a_token_goes_with_a_timeout_too_long_for_a_lock(listen, timeout):
    """The first is what grpcio's time_remaining() gives for no deadline."""
    address, = listen(shunt, shunt.psk_server_credentials(KEY))
    with shunt.secure_channel(address, shunt.psk_channel_credentials(KEY)) as channel:
        reply = StoreStub(channel).One(Item(), timeout=timeout,
                                       credentials=shunt.access_token_call_credentials("secret"))
    assert reply.text == "Bearer secret"


@on_a_loop
async def test_a_plugin_may_answer_late_or_never(listen):
    address, = listen(shunt, shunt.psk_server_credentials(KEY))

    def with_plugin(plugin, timeout=PATIENCE):
        return StoreStub(channel).One(Item(), timeout=timeout,
                                      credentials=shunt.metadata_call_credentials(plugin))

    async with shunt.aio.secure_channel(address, shunt.psk_channel_credentials(KEY)) as channel:
        with ThreadPoolExecutor(1) as pool:
            reply = await with_plugin(lambda context, callback: pool.submit(
                callback, [("authorization", context.method_name)], None))
        assert reply.text == "One"
        with fails_with("UNAVAILABLE", "division by zero"):
            await with_plugin(lambda context, callback: 1 / 0)
        with fails_with("DEADLINE_EXCEEDED", "credentials"):
            await with_plugin(lambda context, callback: None, 0.05)


def test_the_environments_credentials_apply_to_an_insecure_channel(listen, tmp_path):
    (tmp_path / "key").write_bytes(KEY)
    (tmp_path / "key").chmod(0o600)
    assert run_script("""
        import sys, shunt
        print(shunt.insecure_channel(sys.argv[1]).unary_unary("/store.Store/One")(b""))
        """, *listen(shunt, shunt.psk_server_credentials(KEY)),
                      SHUNT_PSK_FILE=str(tmp_path / "key")) == "b''\n"


def test_grpcio_sends_to_a_handler_that_takes_bulk(serve):
    sent = noise(1 << 20).tobytes()
    mirror = shunt.bulk("value")(
        lambda request, context: shunt.with_bulk(request, {"value": context.bulk("value")}))
    with grpc.insecure_channel(serve(One=mirror).address) as channel:
        assert StoreStub(channel).One(Item(value=sent, count=1)) == Item(value=sent, count=1)


def test_bulk_goes_to_a_grpcio_server_and_back(listen):
    sent, out = noise(1 << 20), bytearray(1 << 20)
    with shunt.insecure_channel(*listen(grpc, None)) as channel:
        replies = StoreStub(channel).List(Item(count=2), bulk={"value": sent}, into={"value": out})
        assert len(list(replies)) == 2 and out == sent.tobytes() and channel.lane() == "grpc"


def tool(*words):
    return subprocess.run([f"{os.environ['BUILD_FOLDER']}/bin/shunt", *words], capture_output=True,
                          text=True, timeout=PATIENCE).stdout


def test_a_server_has_reflection_health_and_statistics(serve):
    pair = serve()
    reply = tool("call", pair.address, "store.Store/One", '{"text": "a"}')
    assert json.loads(reply) == {"text": "a"}
    assert "Gather" in tool("list", pair.address, "store.Store")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{pair.address}/metrics", timeout=PATIENCE) as page:
        assert 'One"} 1\n' in page.read().decode()
    with grpc.insecure_channel(pair.address) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check", Item.SerializeToString)
        assert check(Item(text="store.Store")) == b"\x08\x01"
        pair.server.set_health("store.Store", False)
        assert check(Item(text="store.Store")) == b"\x08\x02"


def test_a_programs_own_health_service_replaces_the_built_in_one(serve):
    mine = shunt.method_handlers_generic_handler("grpc.health.v1.Health", {
        "Check": shunt.unary_unary_rpc_method_handler(lambda request, context: b"mine")})
    channel = serve(handlers=[mine]).channel
    assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"mine"


def test_without_grpcio_stubs_come_from_descriptors():
    assert run_script("""
        import asyncio, sys
        sys.modules["grpc"] = None
        import shunt
        from store_pb2 import Item

        class Store:
            async def Chat(self, requests, context):
                async for request in requests:
                    yield request
                await context.abort(shunt.StatusCode.ABORTED, "enough", [("a", "1"), ("a", "2")])

        async def main():
            server = shunt.aio.server()
            shunt.add_servicer(Store(), server, "store.Store")
            address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
            await server.start()
            stub = shunt.stub(shunt.aio.insecure_channel(address), "store.Store")
            try:
                async for reply in stub.Chat([Item(count=7)]):
                    print(reply.count)
            except shunt.aio.AioRpcError as error:
                print(error.code(), error.details(), error.trailing_metadata().get_all("a"))
            try:
                stub = shunt.stub(shunt.insecure_channel(address), "store.Store")
                await asyncio.to_thread(stub.One, Item())
            except shunt.RpcError as error:
                print(error.code())

        asyncio.run(main())
        """) == "7\nStatusCode.ABORTED enough ['1', '2']\nStatusCode.UNIMPLEMENTED\n"
