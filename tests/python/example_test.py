"""examples/prefill and the manual's page, run as a reader would."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import PATIENCE, run_script

ROOT = Path(__file__).parents[2]

KV = """
syntax = "proto3";
package kv;
message GetRequest { string key = 1; }
message GetReply { bytes value = 1; }
message PutRequest { string key = 1; bytes value = 2; }
message PutReply {}
service Store { rpc Get(GetRequest) returns (GetReply); rpc Put(PutRequest) returns (PutReply); }
"""


def test_prefill_sends_its_cache_to_decode(tmp_path):
    folder = shutil.copytree(ROOT / "examples/prefill", tmp_path / "prefill")
    subprocess.run(["protoc", "--python_out=.", "cache.proto"], cwd=folder, check=True)
    with subprocess.Popen([sys.executable, "decode.py", "127.0.0.1:0"], cwd=folder, text=True,
                          stdout=subprocess.PIPE) as decode:
        try:
            address = f"127.0.0.1:{decode.stdout.readline().split()[-1]}"
            done = subprocess.run([sys.executable, "prefill.py", address], cwd=folder, text=True,
                                  stdout=subprocess.PIPE, timeout=PATIENCE, check=True)
        finally:
            decode.kill()
    assert done.stdout == "sent 32 layers of 64 pages over shm; the decoder's copy is the same\n"


def test_the_manuals_code_runs(tmp_path):
    (tmp_path / "kv.proto").write_text(KV)
    subprocess.run(["protoc", "--python_out=.", "--grpc_out=.", "kv.proto",
                    f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}"],
                   cwd=tmp_path, check=True)
    first, second = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    servicer, calls = second.split("\nstub.", 1)
    assert run_script(f"""
import sys, numpy
sys.path.append({str(tmp_path)!r})
{first}
{servicer}
arrays, tensor, out = {{"a": numpy.zeros(9999)}}, numpy.arange(9999.0), numpy.zeros(9999)
server = shunt.server(ThreadPoolExecutor(1))
kv_pb2_grpc.add_StoreServicer_to_server(Store(), server)
port = server.add_insecure_port("127.0.0.1:0")
server.start()
stub = kv_pb2_grpc.StoreStub(shunt.insecure_channel(f"127.0.0.1:{{port}}"))
stub.{calls}
print((out == tensor).all())
""") == "StatusCode.NOT_FOUND there is no key a shm\nTrue\n"
