"""What a video's container states and FFmpeg does not pass on."""

import os
import struct
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

_EQUIVALENT_KEY = b"com.apple.quicktime.camera.focal_length.35mm_equivalent"
# No box that is looked into has more children, or is read further.
MAX_BOXES, MAX_BYTES = 256, 256


class ContainerFacts(NamedTuple):
    is_open_ended: bool = False
    """Whether it was written without going back to state its length, so that it may stop anywhere."""
    equivalent_mm: float = 0.0
    """The 35 mm equivalent of an iPhone's lens, or 0."""
    usable_bytes: int | None = None
    """Where its last frames end, if more follows. FFmpeg refuses a file that stops within a fragment's header."""


class _Box(NamedTuple):
    """Of an MP4 or QuickTime file."""

    file: BinaryIO
    kind: bytes
    start: int
    """Of its content."""
    end: int

    def content(self) -> bytes:
        self.file.seek(self.start)
        return self.file.read(min(self.end - self.start, MAX_BYTES))

    def children(self, skip: int = 0) -> list["_Box"]:
        return list(islice(self.boxes_from(self.start + skip), MAX_BOXES))

    def find(self, *kinds: bytes) -> list["_Box"]:
        """The boxes at the end of this path."""
        if not kinds:
            return [self]
        return [found for child in self.children() if child.kind == kinds[0] for found in child.find(*kinds[1:])]

    def boxes_from(self, place: int) -> Iterator["_Box"]:
        while place + 8 <= self.end:
            self.file.seek(place)
            size, kind, long_size = struct.unpack(">I4sQ", self.file.read(16).ljust(16, b"\0"))
            header, size = (16, long_size) if size == 1 else (8, size or self.end - place)
            if size < header or place + header > self.end:
                return
            yield _Box(self.file, kind, place + header, min(place + size, self.end))
            place += size


def container_facts(path: Path) -> ContainerFacts:
    """Nothing of a file that cannot be read, which opening it as a video will explain."""
    try:
        return _facts(path) if path.is_file() else ContainerFacts()
    except OSError:
        return ContainerFacts()


def _facts(path: Path) -> ContainerFacts:
    with path.open("rb") as file:
        head = file.read(8)
        if head.startswith(b"RIFF"):
            return ContainerFacts(is_open_ended=head[4:] in (b"\xff" * 4, b"\0" * 4))
        whole = _Box(file, b"", 0, file.seek(0, os.SEEK_END))
        metas = whole.find(b"moov", b"trak", b"meta") + whole.find(b"moov", b"meta")
        equivalent_mm = next(filter(None, map(_equivalent_mm, metas)), 0.0)
        if not whole.find(b"moov", b"mvex") or _states_length(whole):
            return ContainerFacts(False, equivalent_mm)
        end = max((box.end for box in whole.boxes_from(0) if box.kind == b"mdat"), default=whole.end)
        return ContainerFacts(True, equivalent_mm, end if end < whole.end else None)


def _states_length(whole: _Box) -> bool:
    """Whether a fragmented file has a total duration, or one index of several fragments."""
    has_duration = any(any(box.content()[4:]) for box in whole.find(b"moov", b"mvex", b"mehd"))
    index = next((box.content() for box in whole.find(b"sidx")), b"")
    return has_duration or int.from_bytes(index[30:32] if any(index[:1]) else index[22:24]) > 1


def _equivalent_mm(meta: _Box) -> float:
    """A list of keys, and one of values whose kinds are the keys' numbers, from 1."""
    names = [key.content() for keys in meta.find(b"keys") for key in keys.children(skip=8)]
    if _EQUIVALENT_KEY not in names:
        return 0.0
    values = meta.find(b"ilst", (names.index(_EQUIVALENT_KEY) + 1).to_bytes(4), b"data")
    data = values[0].content() if values else b""
    kind, value = int.from_bytes(data[:4]), data[8:16]
    try:
        # QuickTime's types 1 and 23 are text and float32, and 21 and 22 are whole numbers.
        return float(value if kind == 1 else struct.unpack(">f", value)[0] if kind == 23 else int.from_bytes(value))
    except (ValueError, struct.error):
        return 0.0
