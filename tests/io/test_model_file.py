import errno
import io
import json
import os
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from viewsphere import Camera, InputError, Model, Pose, Recognizer, load, read_image, save
from viewsphere.arrays import ArrayRecord, array
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import rotation_from_vector
from viewsphere.io import model_file
from viewsphere.methods.registry import METHODS, Method


@dataclass(frozen=True, eq=False)
class Leaf(ArrayRecord):
    weight: np.ndarray = array("float32")
    flags: np.ndarray = array("bool", "n", 2)


@dataclass(frozen=True, eq=False)
class Tree(ArrayRecord):
    trunk: Leaf
    absent: Leaf | None
    leaves: tuple[Leaf, ...]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """A tiny model of a made-up method, with every kind of field."""
    monkeypatch.setitem(METHODS, "tree", lambda: Method(Tree, None, None))
    tree = Tree(Leaf(0.5, np.zeros((0, 2))), None, (Leaf(1, [[1, 0]]), Leaf(2, [[0, 1]])))
    save(Model("object", "tree", "m", Mesh(np.eye(3), [[0, 1, 2]]), tree), tmp_path / "mug.vsm")
    return tmp_path / "mug.vsm"


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}
    entries[name] = change(entries[name])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for entry, content in entries.items():
            content is None or archive.writestr(entry, content)


def npy(value):
    buffer = io.BytesIO()
    np.save(buffer, value)
    return lambda _: buffer.getvalue()


def header(**changes):
    return lambda content: json.dumps(json.loads(content) | changes)


def test_a_reloaded_model_answers_as_before_and_saves_the_same_bytes(tmp_path, toy_model, toy_views):
    save(toy_model, tmp_path / "a.vsm")
    save(load(tmp_path / "a.vsm"), tmp_path / "b.vsm")
    assert (tmp_path / "a.vsm").read_bytes() == (tmp_path / "b.vsm").read_bytes()
    assert (tmp_path / "a.vsm").stat().st_size < 5e6
    view = toy_views[3]
    before, after = (Recognizer([m]).find(view.image, view.camera)[0] for m in (toy_model, load(tmp_path / "a.vsm")))
    assert before.probability == after.probability
    np.testing.assert_array_equal(before.T_camera_object, after.T_camera_object)


def test_a_file_of_format_version_1_opens_whole_and_finds_its_object(tmp_path):
    """Release 0.1.0 learned it from four rendered views. It stands for users' files, so it is never made anew."""
    folder = Path(__file__).with_name("version-1")
    model = load(folder / "toy.vsm")
    assert (model.name, model.method, model.unit) == ("toy", "default", "m")
    assert len(model.survey.viewpoints) == len(model.survey.cutout_cameras.projections) == 4
    assert model.survey.check.passed.all() and model.survey.cutouts.any()
    save(model, tmp_path / "again.vsm")
    for same in (model, *model_file.load_for_search([folder, tmp_path])):
        (found,) = Recognizer([same]).find(read_image(folder / "photo.jpg")[0], Camera.centred(160, 120, 200))
        truth = Pose(rotation_from_vector((0.4469, 2.3708, -0.9103)), np.array([0, 0, 0.3723]))
        error = found.T_camera_object.twist_to(truth)
        assert found.probability > 0.9 and np.linalg.norm(error[:3]) < 0.012 and np.linalg.norm(error[3:]) < 0.12


def test_a_file_of_format_version_2_opens_whole_and_finds_its_object():
    """It is of two views of a painted mesh, and is never made anew either."""
    folder = Path(__file__).with_name("version-2")
    model = load(folder / "duck.vsm")
    assert (model.unit, model.scale_deviation, len(model.shape.faces)) == ("m", 0.02, 1568)
    assert model.densities.mesh_origin.painted
    for same in (model, *model_file.load_for_search([folder])):
        (found,) = Recognizer([same]).find(read_image(folder / "photo.jpg")[0], Camera.centred(180, 180, 512))
        truth = Pose(rotation_from_vector((1.0703, -1.8917, 1.3533)), np.array([0.1206, 2.6817, 0.3941]))
        error = found.T_camera_object.twist_to(truth)
        assert found.probability > 0.9 and np.linalg.norm(error[:3]) < 0.05 and np.linalg.norm(error[3:]) < 0.02


def test_nested_records_survive_and_numpy_reads_them(saved):
    tree = load(saved).densities
    assert (tree.trunk.weight.shape, tree.trunk.flags.shape, tree.absent) == ((), (0, 2), None)
    assert [leaf.weight for leaf in tree.leaves] == [1, 2] and tree.leaves[0].flags.flags.writeable
    with np.load(saved, allow_pickle=False) as arrays:
        np.testing.assert_array_equal(arrays["shape/vertices"], np.eye(3))


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
def test_half_floats_must_be_finite_too(bad):
    @dataclass(frozen=True, eq=False)
    class Halves(ArrayRecord):
        values: np.ndarray = array("float16", "n")

    assert len(Halves([-65504, 0, 65504]).values) == 3 and not len(Halves([]).values)
    with pytest.raises(InputError, match="finite"):
        Halves([1, bad])


def test_the_name_is_the_files_unless_one_was_chosen(saved):
    assert load(saved).name == "mug"
    save(load(saved).renamed("Grüne Tasse"), saved)
    assert load(saved).name == "Grüne Tasse"


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("header.json", header(version=99, colour="new"), "version 99.*Update"),
        ("header.json", header(format="other"), "not a viewsphere model"),
        ("header.json", header(unit="feet"), "unit"),
        ("header.json", header(method="future"), "no method"),
        ("header.json", lambda _: None, "not a viewsphere model"),
        ("shape/faces.npy", lambda _: None, "lacks shape/faces"),
        ("shape/faces.npy", npy(np.array([[0, 1, 3]], np.int32)), "between 0 and 2"),
        ("shape/faces.npy", npy(np.array([{}], object)), "must hold int32"),
        ("shape/vertices.npy", npy(np.full((3, 3), np.nan)), "finite"),
        ("shape/vertices.npy", lambda content: content[:-8], "not a whole array"),
    ],
)
def test_a_foreign_newer_or_damaged_file_names_the_cause(saved, name, change, message):
    rewrite(saved, name, change)
    with pytest.raises(InputError, match=message):
        load(saved)


def test_the_unpacked_size_is_limited(saved, monkeypatch):
    rewrite(saved, "shape/faces.npy", lambda content: content + bytes(200_000))
    monkeypatch.setattr(model_file, "MAX_MODEL_BYTES", 100_000)
    assert saved.stat().st_size < 100_000
    with pytest.raises(InputError, match="past the limits"):
        load(saved)


def test_damage_to_the_archive_is_refused_or_harmless(saved, mutants):
    whole = saved.read_bytes()
    for content in mutants(whole, 300):
        saved.write_bytes(content)
        with suppress(InputError):
            model = load(saved)
            np.testing.assert_array_equal(model.shape.vertices, np.eye(3))
            assert [leaf.weight for leaf in model.densities.leaves] == [1, 2]


@pytest.mark.parametrize("name", ["header.json", "shape/faces.npy"])
def test_damage_inside_an_entry_never_crashes(saved, name, mutants):
    with zipfile.ZipFile(saved) as archive:
        whole, loaded = archive.read(name), []
    for content in mutants(whole, 100):
        rewrite(saved, name, lambda _, content=content: content)
        with suppress(InputError):
            loaded.append(load(saved))
    assert len(loaded) < 50


@pytest.mark.parametrize(
    "failure, seen", [(OSError(errno.ENOSPC, "No space left"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_full_disk_or_an_interrupt_leaves_the_earlier_model_whole(saved, monkeypatch, failure, seen):
    def fail(_):
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(seen):
        save(load(saved).renamed("other"), saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
