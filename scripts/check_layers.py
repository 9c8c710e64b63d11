#!/usr/bin/env python3
"""check_layers.py ROOT OBJECTS: holds the tree at ROOT to its scripts/layers.txt.

It checks each source file's includes, and the symbols that its object under OBJECTS needs.
"""
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

TREES = ("runtime", "transports", "compiler", "tools", "python")
LIBRARY_TREES = ("runtime", "transports")
PUBLIC_HEADERS = "runtime/include/shunt"
FILES_MAX = 26
# The only way from the runtime into a built-in transport.
REGISTRY = "runtime/plugin/registry.c"
BUILT_IN_ENTRIES = (
    "shm_transport", "tcp_transport", "tcp_listen_inherited", "tcp_listen_with_mode")

Layers = dict[str, set[str]]


def read_layers(root: Path) -> Layers:
    """Gives each folder the folders that it may use."""
    usable: Layers = defaultdict(lambda: {PUBLIC_HEADERS})
    text = re.sub(r"#.*", "", (root / "scripts/layers.txt").read_text())
    for paragraph in text.split("\n\n"):
        below: set[str] = set()
        for line in paragraph.splitlines():
            for layer in line.split():
                for folder in layer.split("+"):
                    usable[folder] |= below | set(layer.split("+"))
            below |= set(line.replace("+", " ").split())
    return dict(usable)


def sources_of(root: Path, trees: tuple[str, ...]) -> list[Path]:
    return sorted(path.relative_to(root) for tree in trees
                  for path in (root / tree).rglob("*.[chly]"))


def check_folders(root: Path, layers: Layers) -> Iterator[str]:
    for folder in sorted({str(source.parent) for source in sources_of(root, TREES)}):
        count = sum(path.is_file() for path in (root / folder).iterdir())
        if folder not in layers:
            yield f"{folder} is not in scripts/layers.txt"
        # Programs name the public headers, so that folder cannot be divided.
        if count > FILES_MAX and folder != PUBLIC_HEADERS:
            yield f"{folder} has {count} files, and may have {FILES_MAX}"


def check_includes(root: Path, layers: Layers) -> Iterator[str]:
    for source in sources_of(root, TREES):
        text = (root / source).read_text()
        for name in re.findall(r'^# *include ["<]([^">]+)', text, re.MULTILINE):
            starts = (str(source.parent), source.parts[0], *TREES)
            places = (root / start / name for start in starts)
            found = next((place.resolve() for place in places if place.is_file()), None)
            if not found or not found.is_relative_to(root):
                continue
            folder = str(found.relative_to(root).parent)
            if folder not in layers.get(str(source.parent), {folder}):
                yield f"{source} includes {name}, but may not use {folder}"


def symbols_of(path: Path, which: str) -> list[str]:
    return subprocess.run(["nm", "--extern-only", "--format=just-symbols", which, path],
                          check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def check_symbols(root: Path, objects: Path, layers: Layers) -> Iterator[str]:
    built = {source: objects / source.with_suffix(".o")
             for source in sources_of(root, LIBRARY_TREES) if source.suffix == ".c"}
    yield from (f"{source} has no object" for source, path in built.items()
                if source.parts[0] == "runtime" and not path.exists())
    built = {source: path for source, path in built.items() if path.exists()}
    homes = defaultdict(set)
    for source, path in built.items():
        for symbol in symbols_of(path, "--defined-only"):
            homes[symbol].add(str(source.parent))
    for source, path in built.items():
        for symbol in symbols_of(path, "--undefined-only"):
            if symbol not in homes or (str(source) == REGISTRY and symbol in BUILT_IN_ENTRIES):
                continue
            if not homes[symbol] & layers.get(str(source.parent), homes[symbol]):
                yield f"{source} needs {symbol}, but may not use {min(homes[symbol])}"


def main() -> int:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    root, objects = (Path(argument).resolve() for argument in sys.argv[1:])
    layers = read_layers(root)
    faults = [*check_folders(root, layers), *check_includes(root, layers),
              *check_symbols(root, objects, layers)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
