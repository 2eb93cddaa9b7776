"""The model file: a zip of a JSON header and NumPy arrays. docs/conventions.md describes it."""

import io
import zipfile
import zlib
from collections.abc import Container, Iterable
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
from viewsphere.model import Model, Survey, Unit, checked_name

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


def load_for_search(paths: Iterable[PathLike]) -> list[Model]:
    """The models in these files and folders, without their surveys, which no search reads."""
    return parallel_map(lambda path: _model(path, _unpack(path, leaving="survey/")), _model_paths(paths))


def _model(path: Path, entries: dict[str, bytes]) -> Model:
    header = _header(path, entries)
    try:
        parts = {part: read_record(kind, part, entries) for part, kind in _parts(header.method).items()}
        name = escaped(path.stem) if header.name is None else checked_name(header.name)
    except InputError as error:
        raise InputError(f"{path} is damaged or comes from another version. Learn it again. {error}") from error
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


def _unpack(path: Path, leaving: str | tuple[str, ...] = ()) -> dict[str, bytes]:
    if path.is_file():
        _check_size(path, 0, path.stat().st_size)
    content = read_bytes(path)
    if not content.startswith(b"PK"):
        raise InputError(f"{path} is not a viewsphere model. Make one with `viewsphere learn`.")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            listed = archive.infolist()
            _check_size(path, len(listed), sum(entry.file_size for entry in listed))
            if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in listed):
                raise zipfile.BadZipFile("unknown compression")
            # A damaged directory can end early, unnoticed, and the records that it loses may be optional.
            if content[-22:-18] == b"PK\5\6" and int.from_bytes(content[-12:-10], "little") != len(listed):
                raise zipfile.BadZipFile("entries are missing")
            wanted = [entry for entry in listed if not entry.filename.startswith(leaving)]
            # Reading no further than the listed size bounds what an entry can inflate to.
            return {entry.filename: archive.open(entry).read(entry.file_size + 1) for entry in wanted}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError) as error:
        raise InputError(f"{path} is damaged or cut short. Copy it again, or learn it again.") from error


def _header(path: Path, entries: dict[str, bytes]) -> _Header:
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
