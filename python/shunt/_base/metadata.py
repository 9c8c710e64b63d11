"""Metadata, between grpcio's pairs and the extension's flat sequences."""

from collections.abc import Iterable
from typing import Any, NamedTuple

MetadataLike = Iterable[tuple[str, str | bytes]]


class Metadatum(NamedTuple):
    key: str
    value: str | bytes


Metadata = tuple[Metadatum, ...]


def flatten(metadata: MetadataLike | None) -> tuple[str | bytes, ...] | None:
    if metadata is None:
        return None
    if isinstance(metadata, (dict, str, bytes)):
        raise TypeError(f"metadata is a sequence of (key, value), not a {type(metadata).__name__}")
    return tuple(part for key, value in metadata for part in (key, value))


def pair_up(flat: list[Any]) -> Metadata:
    return tuple(map(Metadatum, flat[::2], flat[1::2]))
