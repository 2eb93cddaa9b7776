"""The model file: a zip of a JSON header and NumPy arrays. docs/conventions.md describes it."""

import errno
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec

from viewsphere.compute.threads import parallel_map
from viewsphere.errors import InputError, escaped
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.similarity import Similarity
from viewsphere.geometry.symmetry import Symmetry
from viewsphere.io.files import PathLike, check_output, read_bytes, replacing
from viewsphere.io.limits import MAX_MODEL_ARRAYS, MAX_MODEL_BYTES
from viewsphere.io.records import read_record, record_entries
from viewsphere.methods.registry import method_named
from viewsphere.model import LARGE_LIBRARY, Model, Survey, Unit, checked_name

SUFFIX = ".vsm"
FORMAT, VERSION = "viewsphere-model", 2
# Version 2 only added records that may be absent, so a file of version 1 needs no migration.
OLDEST_VERSION = 1
_HEADER = "header.json"
# Arrays of measurements barely shrink, and inflating them would take most of the time of loading.
WORTH_DEFLATING = 0.7


class _Identity(msgspec.Struct):
    """What every version's header holds."""

    format: str
    version: int


class _Header(_Identity, forbid_unknown_fields=True):
    name: str | None
    method: str
    unit: Unit
    scale_deviation: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0


def save(model: Model, path: PathLike) -> None:
    """Write a model. Only an earlier model is replaced, and only by a whole one. Equal models give equal bytes."""
    if not isinstance(model, Model):
        raise InputError(f'Pass the model first and then the path, as in save(model, "mug.vsm"), not {model!r:.60}.')
    check_model_output(Path(path))
    own_name = model.name if model.named else None
    header = _Header(FORMAT, VERSION, own_name, model.method, model.unit, float(model.scale_deviation))
    entries = {_HEADER: msgspec.json.encode(header)}
    for part in _parts(model.method):
        entries |= dict(record_entries(getattr(model, part), part))
    _check_size(Path(path), len(entries), sum(map(len, entries.values())))
    with replacing(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in entries.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o644 << 16
            sample = content[len(content) // 2 :][:32768]
            shrinks = len(zlib.compress(sample, 1)) < WORTH_DEFLATING * len(sample)
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED if shrinks else zipfile.ZIP_STORED, 1)


def check_model_output(path: Path, inputs: Container[Path] = ()) -> bool:
    """Whether saving here would replace a model. Any other file is refused: a slip must not replace the video."""
    taken = path.is_file() and path.stat().st_size > 0
    if taken and path.suffix.lower() != SUFFIX:
        try:
            _header(path, _unpack(path))
        except InputError:
            raise InputError(f"{path} exists and is not a model, so it is left alone. Choose another name.") from None
    check_output(path, inputs)
    return taken


def load(path: PathLike) -> Model:
    """Read and check a model. Unless it was given a name, it takes the file's stem."""
    return _model(Path(path), _unpack(Path(path)))


def load_for_search(paths: PathLike | Iterable[PathLike]) -> list[Model]:
    """The models in these files and folders, without their surveys, which no search reads.

    Of a large library, most of each model stays in its file until a search has a candidate for it.
    """
    found = _model_paths([paths] if isinstance(paths, str | os.PathLike) else paths)
    if len(found) > LARGE_LIBRARY:
        return parallel_map(_deferring_model, found)
    return parallel_map(lambda path: _model(path, _unpack(path, leaving="survey/")), found)


def _deferring_model(path: Path) -> Model:
    with _opened(path, leaving="survey/") as entries:
        return _model(path, entries, partial(_read_later, path.absolute(), entries.checksum("densities/")))


def _read_later(path: Path, checksum: int, kind: Any, prefix: str) -> Any:
    with _opened(path) as entries:
        if entries.checksum("densities/") != checksum:
            raise InputError(f"{path} has been learned anew since the models were loaded. Load them again.")
        with _naming_version(path):
            return read_record(kind, prefix, entries)


@contextmanager
def _naming_version(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if str(path) in str(error):
            raise
        raise InputError(f"{path} is damaged or comes from another version. Learn it again. {error}") from error


def _model(path: Path, entries: Mapping[str, bytes], read_later: Callable[[Any, str], Any] | None = None) -> Model:
    header = _header(path, entries)
    with _naming_version(path):
        parts = {part: read_record(kind, part, entries, read_later) for part, kind in _parts(header.method).items()}
        name = escaped(path.stem) if header.name is None else checked_name(header.name)
    named = header.name is not None
    return Model(name, header.method, header.unit, **parts, named=named, scale_deviation=header.scale_deviation)


def _model_paths(paths: Iterable[PathLike]) -> list[Path]:
    """Files as they are, and the model files in folders."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        inside = [p for p in sorted(path.glob("[!.]*")) if p.suffix.lower() == SUFFIX] if path.is_dir() else [path]
        if not inside:
            raise InputError(f"{path} holds no {SUFFIX} files. Make one with `viewsphere learn`.")
        found |= {p.absolute(): p for p in inside}
    return list(found.values())


def _parts(method: str) -> dict[str, Any]:
    densities = method_named(method).densities
    return {
        "shape": Mesh,
        "symmetry": Symmetry,
        "S_object_learned": Similarity,
        "densities": densities,
        "survey": Survey | None,
        "light_shape": Mesh | None,
    }


class _Entries(Mapping[str, bytes]):
    """Those of an open archive. Each is unpacked and checked when it is asked for."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, leaving: str | tuple[str, ...]) -> None:
        self._path, self._archive = path, archive
        self.listed = {entry.filename: entry for entry in archive.infolist() if not entry.filename.startswith(leaving)}

    def __getitem__(self, name: str) -> bytes:
        entry = self.listed[name]
        with _naming_damage(self._path):
            # Reading no further than the listed size bounds what an entry can inflate to.
            return self._archive.open(entry).read(entry.file_size + 1)

    def __contains__(self, name: object) -> bool:
        return name in self.listed

    def __iter__(self) -> Iterator[str]:
        return iter(self.listed)

    def __len__(self) -> int:
        return len(self.listed)

    def checksum(self, prefix: str) -> int:
        return hash(tuple((name, entry.CRC) for name, entry in self.listed.items() if name.startswith(prefix)))


@contextmanager
def _opened(path: Path, leaving: str | tuple[str, ...] = ()) -> Iterator[_Entries]:
    with ExitStack() as stack:
        with _naming_damage(path):
            if path.is_file():
                _check_size(path, 0, path.stat().st_size)
            # A pipe cannot be sought in.
            file = stack.enter_context(path.open("rb") if path.is_file() else io.BytesIO(read_bytes(path)))
            if file.read(2) != b"PK":
                raise InputError(f"{path} is not a viewsphere model. Make one with `viewsphere learn`.")
            archive = zipfile.ZipFile(file)
            listed = archive.infolist()
            _check_size(path, len(listed), sum(entry.file_size for entry in listed))
            if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in listed):
                raise zipfile.BadZipFile("unknown compression")
            # A damaged directory can end early, unnoticed, and the records that it loses may be optional.
            file.seek(-22, io.SEEK_END)
            if (end := file.read()).startswith(b"PK\5\6") and int.from_bytes(end[10:12], "little") != len(listed):
                raise zipfile.BadZipFile("entries are missing")
        yield _Entries(path, archive, leaving)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError, OSError) as error:
        # A damaged offset may lie before the start of the file.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        raise InputError(f"{path} is damaged or cut short. Copy it again, or learn it again.") from error


def _unpack(path: Path, leaving: str | tuple[str, ...] = ()) -> dict[str, bytes]:
    with _opened(path, leaving) as entries:
        return dict(entries)


def _header(path: Path, entries: Mapping[str, bytes]) -> _Header:
    try:
        identity = msgspec.json.decode(entries.get(_HEADER, b""), type=_Identity)
    except (ValueError, RecursionError):
        identity = None
    if identity is None or identity.format != FORMAT:
        raise InputError(f"{path} is not a viewsphere model. Make one with `viewsphere learn`.")
    if not OLDEST_VERSION <= identity.version <= VERSION:
        remedy = "Update viewsphere" if identity.version > VERSION else "Learn the object again"
        raise InputError(
            f"{path} has format version {identity.version}, and this release reads up to {VERSION}. {remedy}."
        )
    try:
        return msgspec.json.decode(entries[_HEADER], type=_Header)
    except ValueError as error:
        raise InputError(f"{path} has a damaged header: {error}. Learn it again.") from error


def _check_size(path: Path, count: int, size: int) -> None:
    if size > MAX_MODEL_BYTES or count > MAX_MODEL_ARRAYS:
        raise InputError(
            f"{path} is past the limits of a model: {MAX_MODEL_BYTES // 10**6} MB unpacked, {MAX_MODEL_ARRAYS} arrays."
        )
