"""seeds.py NAME FOLDER writes FOLDER/seeds/* and FOLDER/dictionary from the project's own files.

seeds.py --keep FILE... prints inputs as lines for tests/fuzz/kept/NAME.txt.
"""
import itertools
import random
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterator, List, Tuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

Made = Tuple[List[bytes], List[bytes]]  # seeds, words


def read(*patterns: str) -> List[bytes]:
    return [path.read_bytes() for pattern in patterns for path in sorted(Path().glob(pattern))]


def find(pattern: bytes, *files: str) -> List[bytes]:
    return [found for text in read(*files) for found in re.findall(pattern, text)]


def literals(*files: str) -> List[bytes]:
    return [text.decode("unicode_escape").encode("latin-1", "ignore")
            for text in find(rb'"((?:[^"\\\n]|\\.)*)"', *files)]


def idl() -> Made:
    cases = [text for text in literals("tests/compiler/*_test.c") if b";" in text]
    heads = [b"", b'syntax = "proto3";\n', b'edition = "2023";\n']
    words = [word for text in literals("compiler/parse/parser.y", "compiler/check/options.c",
                                       "compiler/check/features.c", "compiler/parse/tree.c")
             for word in re.findall(rb"[\w.]{3,}", text)]
    return (read("[!b]*/**/*.proto") + [head + case for case in cases for head in heads]
            + [b'import public "other.proto"; message A { optional B b = 1; }\fmessage B {}'],
            words + [b'import "other.proto";', b'import "shunt/options.proto";', b"\f",
                     b"[(shunt.bulk) = true]"])


def address() -> Made:
    texts = [text for text in literals("tests/runtime/*/*.c", "tests/transports/*/*.c")
             if b":" in text and len(text) < 80]
    return (texts + find(rb"`([^` ]*:[^` ]*)`", "docs/*.md"),
            [text for text in literals("runtime/wireup/address.c") if len(text) < 12])


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def fields(number: int) -> List[bytes]:
    """The field with each wire type."""
    values = [(0, b"\1"), (1, bytes(8)), (2, b"\4\x08\1\x10\2"), (2, b"\4\x0a\2ab"), (5, bytes(4)),
              (3, varint(number << 3 | 4))]
    return [varint(number << 3 | wire) + value for wire, value in values]


def message() -> Made:
    numbers = {int(text) for text in find(rb"= (\d+)[; ]", "tests/codec/*.proto")} - {0}
    words = [field for number in sorted(numbers) for field in fields(number)]
    load = b"\x0a\3abc\x12\2de\x1a\5\x0a\3fgh\x22\4\x2a\2ij\x3a\x09\x0a\1k\x12\4\x12\2lm"
    table = b"\2" + struct.pack("<HQHQ", 2, 200, 6, 3) + b"\x0a\0\x1a\2\x12\0"
    return ([bytes([kind]) + word for kind in (0, 2, 4) for word in words]
            + [bytes([6 + 8 * view]) + load for view in range(4)]
            + [bytes([7 + 8 * view]) + table for view in range(4)], words)


def json() -> Made:
    texts = [text for text in literals("tests/tool/json_test.c", "tests/tool/call_test.c")
             if b"{" in text]
    numbers = range(1, 28)
    keys = find(rb"(\w+) = \d+[; ]", "tests/tool/*.proto") + [b"@type", b"words"]
    return ([bytes([mode]) + text for text in texts for mode in (0, 1)]
            + [b"\4" + field for number in numbers for field in fields(number)],
            [b'"%s":' % key for key in keys] + literals("tools/common/messages/well_known.c")
            + [field for number in numbers for field in fields(number)]
            + [b"\\ud83d\\ude00", b"1e308", b"null", b'"type.googleapis.com/mirror.Thing"'])


def compile_set(folder: Path, file: Path, *options: str) -> bytes:
    """Nothing, if protoc refuses the file."""
    return subprocess.run(["protoc", "-Iidl", f"-I{folder}", "-o/dev/stdout", *options, file],
                          capture_output=True, check=False).stdout


def descriptor() -> Made:
    sets = [compile_set(path.parent, path) for path in sorted(Path().glob("[!b]*/**/*.proto"))]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.proto")
        for file, name in [("any", "Any"), ("duration", "Duration"), ("field_mask", "FieldMask"),
                           ("struct", "Value"), ("timestamp", "Timestamp"),
                           ("wrappers", "BytesValue")]:
            path.write_text(f'syntax = "proto3"; import "google/protobuf/{file}.proto";'
                            f"message M {{ map<int32, google.protobuf.{name}> m = 1; }}"
                            f"service S {{ rpc R(M) returns (google.protobuf.{name}); }}")
            sets.append(compile_set(Path(folder), path, "--include_imports"))
    words = [field for number in range(1, 13) for field in fields(number)]
    return ([bytes([len(value)]) + value + found for found in sets for value in fields(1)[::2]],
            words + [b"proto3", b"editions", b"google.protobuf", b"NullValue"])


def http() -> Made:
    return ([b"\7" + text for text in literals("tests/runtime/api/metrics_test.c")
             if b"HTTP/" in text] + [b"\0GET http://host/metrics?a#b HTTP/1.1\r\nA: b\r\n\r\n"],
            [b"\r\n", b"HTTP/1.0", b"HTTP/2.0", b"CONNECT", b"Content-Length: 1", b"Upgrade: h2c",
             b"Transfer-Encoding: chunked", b"://", b"\xff"])


def settings() -> Made:
    values = [text for text in literals("runtime/process/settings.c", "runtime/base/quantity.c")
              if len(text) < 30]
    return ([bytes([setting]) + value for setting in range(64) for value in (b"1", b"1.5s", b"2M")],
            values)


def psk() -> Made:
    digits = b"0123456789abcdef"
    return ([mark + (digits * length + b"\n") * lines for mark in (b"", b"\xef\xbb\xbf")
             for length in (1, 2, 8) for lines in (1, 2, 4, 8, 9)],
            [digits, digits * 2, b"\r\n", b"\xff\xfe", b"\xfe\xff"])


def step(name: str, direction: int = 0, *operands: int) -> bytes:
    names = find(rb"\n    STEP_(\w+)", "tests/fuzz/calls/call_rig.h")
    return bytes([2 * names.index(name.encode()) + direction, *operands])


def passes(count: int) -> bytes:
    return (step("PASS", 0) + step("PASS", 1)) * count


def conversations() -> Iterator[bytes]:
    """Each method with messages of each shape: to the end, and stopped on the way."""
    count = len(find(rb"\n    METHOD_(?!COUNT)", "tests/fuzz/calls/call_rig.h"))
    for method, (options, shape) in itertools.product(
            range(count), [(3, 1), (0, 3), (0, 0x24), (4, 0x16), (8, 0x0e), (0, 0xc1), (0, 7)]):
        start = step("START", 0, 0, method, options, shape)
        send = step("CLIENT", 0, 0, 0, shape) + step("SERVER", 0, 0, 0, shape)
        end = step("CLIENT", 0, 0, 1) + step("SERVER", 0, 0, 1, shape)
        yield start + step("RUN") + send + step("RUN") + end
        yield start + passes(3) + send + passes(3) + end + passes(2)


def script_words() -> List[bytes]:
    types = [int(text) for text in find(rb"\n    FRAME_\w+ = (\d+),", "runtime/wire/frame.h")]
    frames = [bytes([kind]) + bytes(11 + body) for kind in types for body in (0, 16)]
    return [word for way in (0, 1) for word in
            [step("INSERT", way, len(frame), *frame) + step("PASS", way) for frame in frames]
            + [step("PATCH", way, at, 0, 1, 1) for at in (0, 1, 2, 4, 8, 12, 16, 20, 24, 28)]
            + [step("REWRITE", way, delay, at, 0, 1, 255)
               for delay in (0, 3, 9) for at in (0, 3, 4, 5, 8, 16, 68, 80)]
            + [step("WAIT", way, power) for power in (20, 30, 34, 37)]]


def frames() -> Made:
    return ([bytes([lane]) + talk for lane in (0, 1) for talk in conversations()],
            script_words())


def hello() -> Made:
    call = step("START", 0, 0, 0, 1, 5)
    return ([bytes([lane]) + passes(count) + step("PATCH", way, 16, 0, 1, 1) + call
             for lane in range(4) for count in range(5) for way in (0, 1)], script_words())


def shm() -> Made:
    return ([talk[:5] + step("REWRITE", 0, delay, 90, 0, 1, 0) + talk[5:]
             for talk in conversations() for delay in (0, 20)], script_words())


def forge(name: str, direction: int, stream: int, *operands: int) -> bytes:
    names = find(rb"\n    FORGE_(\w+)", "tests/fuzz/grpc_fuzz.c")
    return step("REWRITE", direction, names.index(name.encode()), stream, *operands)


def forged_calls() -> Iterator[bytes]:
    """Each kind of call, with each encoding, from a made-up client and from a made-up server."""
    last = 32
    for method, form, size in itertools.product((0, 6, 7, 8, 9), (0, 1, 2), (5, 172)):
        fields = [3, 2 + form if form else 5, 11, 12]
        count = [form + 16, size, 40] if method > 6 else [form, size]
        yield (forge("REQUEST", 0, 1, method, *fields) + step("SERVER", 0, 0, 3)
               + forge("MESSAGE", 0, 1, *count) * (3 if method > 7 else 1)
               + forge("DATA", 0, 1 + last, 0) + step("SERVER", 0, 0, 4))
        start = step("START", 0, 0, method, 3, 1) + step("CLIENT", 0, 0, 3)
        yield (start + step("PASS") + forge("RESPONSE", 1, 1, *fields)
               + forge("MESSAGE", 1, 1, *count) * (3 if method > 6 else 1)
               + forge("TRAILERS", 1, 1 + last, 2, 2, 9) + step("CLIENT", 0, 0, 4))
        yield start + step("CLIENT", 0, 0, 0, 1) + step("PASS") + (
            forge("RESET", 1, 1, 7) if form else forge("GOAWAY", 1, 0, 0, 0))


def grpc() -> Made:
    edits = [word for word in script_words() if word[0] // 2 != step("INSERT")[0] // 2]
    forged = [word for way in (0, 1) for stream in (1, 3, 33) for word in (
        forge("REQUEST", way, stream, 9, 0), forge("RESPONSE", way, stream, 0),
        forge("TRAILERS", way, stream, 1, 2), forge("MESSAGE", way, stream, 16, 172, 3),
        forge("RESET", way, stream, 7), forge("GOAWAY", way, stream, 0, 0),
        forge("SETTING", way, 0, 3, 1), forge("SETTING", way, 0, 4, 0), forge("PING", way, 32))]
    return ([b"\0" + talk for talk in itertools.chain(conversations(), forged_calls())]
            + [b"\3" + passes(count) for count in range(3)], edits + forged)


def plugin_step(name: str, side: int = 0, *operands: int) -> bytes:
    names = find(rb"\n    STEP_(\w+)", "tests/fuzz/plugins/plugin_rig.h")
    return bytes([2 * names.index(name.encode()) + side, *operands])


def plugin_words() -> List[bytes]:
    sides = (0, 1)
    return ([plugin_step("SEND", side, 40, size) for side in sides for size in (1, 200)]
            + [plugin_step("ADD", 0, at, 0, amount, 0)
               for at in range(0, 64, 4) for amount in (1, 255)]
            + [plugin_step("PATCH", 0, at, 0, 1, 1) for at in range(8)]
            + [plugin_step("REPLAY", side, age) for side in sides for age in range(3)]
            + [plugin_step("WAIT", 0, power) for power in (20, 30, 33, 36)]
            + [plugin_step("PASS", 1) + plugin_step(name, 0, 0) for name in ("CANCEL", "REVOKE")])


def plugin(modes: List[int], depth: int) -> Made:
    """In each mode, scripts that do something to each of the first packets."""
    from_start = 8
    chance, words = random.Random(1), plugin_words()
    reads = [plugin_step("READ", side, piece % 3, shape, shape ^ 0x20) for side in (0, 1)
             for piece, shape in enumerate([0x03, 0x0d, 0x7b, 0x56, 0x8b, 0x1c, 0x93])]
    seeds = []
    for mode, count in itertools.product(modes, range(depth)):
        seeds += [struct.pack("<H", mode | from_start) + plugin_step("PASS", 0, count)
                  + chance.choice(words),
                  struct.pack("<H", mode) + chance.choice(reads) + chance.choice(words)
                  + chance.choice(reads) + plugin_step("PASS", 0, count) + chance.choice(words)
                  + plugin_step("RUN") + chance.choice(reads)]
    return seeds, reads + words


def rdma() -> Made:
    return plugin([0, 3, 4, 0x100, 0x200, 0x400, 0x800, 0x1804], 24)


def ofi() -> Made:
    return plugin([0, 3, 0x101, 0x200], 12)


def cuda() -> Made:
    seeds, words = plugin([1, 3, 3, 0x100, 0x103], 12)
    without_lists = plugin_step("PATCH", 0, 1, 0, 1, 1)
    return seeds + [b"\3\0" + word + without_lists + plugin_step("PASS", 0, count)
                    + plugin_step("ADD", 0, 64, 0, 1, 0)
                    for word in words[:14] for count in (1, 2)], words


def main(name: str, folder: Path) -> None:
    makers = {maker.__name__: maker
              for maker in (idl, address, message, json, descriptor, http, settings, psk, frames,
                            hello, shm, grpc, rdma, ofi, cuda)}
    seeds, words = makers[name]()
    seeds += [unquote_to_bytes(line)
              for line in find(rb"(?m)^[^#\n].*", f"tests/fuzz/kept/{name}.txt")]
    (folder / "seeds").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(sorted(set(seeds))):
        (folder / "seeds" / str(number)).write_bytes(seed)
    (folder / "dictionary").write_text("".join(
        '"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n'
        for word in sorted(set(words)) if 0 < len(word) <= 64))


if __name__ == "__main__":
    if sys.argv[1] == "--keep":
        for file in sys.argv[2:]:
            print(quote_from_bytes(Path(file).read_bytes(), safe=" !\"$&'()*+,/:;<=>?@[]{}"))
    else:
        main(sys.argv[1], Path(sys.argv[2]))
