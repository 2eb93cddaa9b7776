"""Reading and replacing files, with errors that users can act on."""

import os
import secrets
import shutil
import zlib
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from viewsphere.errors import InputError

PathLike = str | os.PathLike[str]
Parsed = TypeVar("Parsed")

# Like names that start with a dot, these are a system's own, and a folder that holds them looks empty.
_SYSTEM_ENTRIES = {"thumbs.db", "desktop.ini", "lost+found"}


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path, schema: type[Parsed]) -> Parsed:
    """The error names the field that does not fit the schema."""
    try:
        return msgspec.json.decode(read_text(path), type=schema, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"Cannot use {path}: {error}.") from error


def check_output(path: Path, inputs: Container[Path] = (), suffixes: Sequence[str] = ()) -> None:
    """Refuse, before long work, a file that cannot be written or is one of the resolved `inputs`.

    Given `suffixes`, an existing file of another kind is refused too: a slip must not replace the video.
    """
    if suffixes and path.is_file() and path.suffix.lower() not in suffixes:
        raise InputError(f"{path} exists and is not a {suffixes[0]} file, so it is left alone. Choose another name.")
    if path.resolve() in inputs:
        raise InputError(f"Writing {path} would destroy an input or another output. Give it another name.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if not _is_device(path):
        _check_writable(path)


def check_new_folder(path: Path) -> None:
    """Refuse a folder that shows anything: old files among the new would mislead, and none may be lost."""
    if path.exists() and not (path.is_dir() and all(map(_is_hidden, path.iterdir()))):
        raise InputError(f"{path} exists already, so it is left alone. Name a new or empty folder.")
    _check_writable(path)


def _is_hidden(entry: Path) -> bool:
    return entry.name.startswith(".") or entry.name.lower() in _SYSTEM_ENTRIES


def _check_writable(path: Path) -> None:
    folder = next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
    folder = folder.parent if folder == path.absolute() and folder.is_file() else folder
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is not a folder that you may write to.")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, whose contents appear at `path` only once they are whole."""
    check_new_folder(path)
    path = path.resolve()
    prefix = f".{zlib.crc32(os.fsencode(path.name)):08x}"
    # An empty folder that exists may be a mount point or someone's working folder, so it is filled, not replaced.
    partial = (path if path.exists() else path.parent) / f"{prefix}{secrets.token_hex(4)}.partial"
    partial.mkdir(parents=True)
    try:
        yield partial
        check_new_folder(path)
        if partial.parent == path:
            # The files list what the folders hold, so they come last.
            for entry in sorted(partial.iterdir(), key=Path.is_file):
                entry.rename(path / entry.name)
        else:
            partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    # What killed runs left. A run that is still going has lost the folder to this one, and will be refused.
    for folder in (path, path.parent):
        for abandoned in list(folder.glob(f"{prefix}????????.partial")):
            shutil.rmtree(abandoned, ignore_errors=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    try:
        with path.open("wb") if _is_device(path) else _renamed_when_whole(path.resolve()) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Any earlier file is unchanged.") from error


def _is_device(path: Path) -> bool:
    """Such as a pipe or /dev/null, which must be written to and never replaced."""
    return path.exists() and not path.is_file()


@contextmanager
def _renamed_when_whole(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
