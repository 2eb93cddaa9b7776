"""Mesh files as programs write them. Each is written here by its format's description."""

import base64
import json
import struct
import sys

import numpy as np
import pytest
from PIL import Image

from viewsphere.capture.mesh.draw import draw_mesh
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.surface import face_normals
from viewsphere.geometry.pose import look_at
from viewsphere.io.mesh_file import read_mesh

SQUARE = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)], float)
SQUARE_OBJ = "".join(f"v {x} {y} {z}\nvt {x} {y}\n" for x, y, z in SQUARE)
QUARTERS = np.array([[(250, 0, 0), (0, 250, 0)], [(0, 0, 250), (90, 90, 90)]], np.uint8)


def area(painted):
    return np.linalg.norm(face_normals(painted.mesh), axis=1).sum() / 2


def quarters(painted):
    """The colours (2, 2, 3) of a unit square from the front, with y up."""
    centre = painted.mesh.centre
    albedo = draw_mesh(painted, Camera.centred(8, 8, 80), look_at(centre + np.array([0, 0, 10]), centre, (0, 1, 0)))[0]
    return albedo[1::5, 1::5]


def write_texture(path):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(QUARTERS.repeat(16, 0).repeat(16, 1)).save(path)


def read(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_mesh(path)


@pytest.mark.parametrize(
    "name",
    [
        r"Maps\my paint.png",
        r"C:\Users\me\maps\MY PAINT.PNG",
        '"./Maps/my paint.png"',
        "-s 1 1 1 -clamp on Maps/my paint.png",
    ],
)
def test_an_obj_finds_its_texture_however_it_is_named(tmp_path, name):
    write_texture(tmp_path / "Maps/my paint.png")
    (tmp_path / "my part.mtl").write_bytes(
        f"\ufeffnewmtl red paint\r\n\tKd 0.2 0.2 0.2\r\n\tmap_Kd {name} \r\n".encode()
    )
    text = f"mtllib my part.mtl\n{SQUARE_OBJ}usemtl red paint\nf\t1/1 2/2 \\\n 3/3 4/4 # a quad\n".replace("\n", "\r\n")
    painted = read(tmp_path / "part.OBJ", b"# Geh\xe4use\r\n" + text.encode())
    assert quarters(painted) == pytest.approx(QUARTERS, abs=1) and painted.metres is None


def test_an_obj_counts_back_from_each_face_and_keeps_each_material(tmp_path):
    (tmp_path / "a.mtl").write_text("newmtl red\nKd 1 0 0\nnewmtl blue\nKd 0 0 1\n")
    first, second = "v 0 0 0\nv 1 0 0\nv 0 1 0\n", "v 0 0 5\nv 2 0 5\nv 0 2 5\nv 99 99 99\n"
    text = f"mtllib a.mtl\n{first}usemtl red\nf -3//1 -2//1 -1//1\no b\n{second}usemtl blue\nf -4 -3 -2\n"
    painted = read(tmp_path / "a.obj", text)
    assert area(painted) == 2.5 and painted.mesh.bounds.tolist() == [[0, 0, 0], [2, 2, 5]]
    assert painted.colours[:, 0].tolist() == [[255, 0, 0], [0, 0, 255]]


@pytest.mark.parametrize("start", range(8))
def test_a_concave_face_keeps_its_area(tmp_path, start):
    outline = np.roll([(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)], start, axis=0)
    assert area(read(tmp_path / "u.obj", "".join(f"v {x} 7 {y}\n" for x, y in outline) + "f 1 2 3 4 5 6 7 8")) == 7


@pytest.mark.parametrize("paint", ["Kd 0.8 0.8 0.9", "map_Kd gone.png", "map_Kd a.mtl"])
def test_one_colour_or_a_lost_texture_leaves_the_colour_unknown(tmp_path, caplog, paint):
    (tmp_path / "a.mtl").write_text(f"newmtl a\n{paint}\n")
    assert not read(tmp_path / "a.obj", f"mtllib a.mtl\n{SQUARE_OBJ}usemtl a\nf 1/1 2/2 3/3").colour_known
    assert (paint.split()[1] in caplog.text) == paint.startswith("map")


def ply(encoding, texture=False):
    """A quad and a triangle, far from the origin."""
    header = f"ply\r\nformat {encoding} 1.0\r\n" + "comment TextureFile my paint.png\r\n" * texture
    header += "element vertex 5\r\n" + "".join(f"property double {name}\r\n" for name in "xyz")
    header += "".join(f"property uchar {name}\r\n" for name in ("red", "green", "blue"))
    header += "element face 2\r\nproperty list uchar int vertex_indices\r\nproperty list int float texcoord\r\n"
    points = np.r_[SQUARE, [(0.5, 0.5, -0.1)]]
    rows = [("3d3B", *(point + 4e6), 50 * n, 0, 0) for n, point in enumerate(points)]
    rows += [
        (f"B{len(f)}ii{2 * len(f)}f", len(f), *f, 2 * len(f), *points[f, :2].ravel()) for f in ([0, 1, 2, 3], [0, 4, 1])
    ]
    if encoding == "ascii":
        body = "".join(" ".join(map(str, row[1:])) + "\r\n" for row in rows).encode()
    else:
        body = b"".join(struct.pack("<>"["big" in encoding] + row[0], *row[1:]) for row in rows)
    return f"{header}end_header\r\n".encode() + body


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_a_ply_mixes_quads_and_triangles(tmp_path, encoding):
    painted = read(tmp_path / "a.ply", ply(encoding))
    assert np.array_equal(painted.mesh.vertices[:4], SQUARE + 4e6) and len(painted.mesh.faces) == 3
    assert np.array_equal(painted.colours[..., 0], 50 * painted.mesh.faces)
    write_texture(tmp_path / "my paint.png")
    assert quarters(read(tmp_path / "a.ply", ply(encoding, texture=True))) == pytest.approx(QUARTERS, abs=1)
    with pytest.raises(InputError, match="more than its header"):
        read(tmp_path / "a.ply", ply(encoding) + b" 1 2")


def stl(binary):
    triangles = SQUARE[[[0, 1, 2], [0, 2, 3]]]
    if binary:
        faces = b"".join(struct.pack("<12fH", 0, 0, 0, *corners.ravel(), 0) for corners in triangles)
        return b"solid part".ljust(80) + struct.pack("<I", 2) + faces
    loops = ("".join(f"  VERTEX {x:e} {y:e} {z:e}\r\n" for x, y, z in corners) for corners in triangles)
    facets = "".join(f"FACET NORMAL 0 0 1\r\nOUTER LOOP\r\n{loop}ENDLOOP\r\nENDFACET\r\n" for loop in loops)
    return f"SOLID Gehäuse\r\n{facets}ENDSOLID Gehäuse".encode("latin-1")


@pytest.mark.parametrize("binary", [False, True])
def test_an_stl_is_welded_and_never_read_in_part(tmp_path, binary):
    painted = read(tmp_path / "a.stl", stl(binary))
    assert np.array_equal(painted.mesh.vertices, SQUARE) and area(painted) == 1 and not painted.colour_known
    with pytest.raises(InputError, match="ends too soon"):
        read(tmp_path / "a.stl", stl(binary)[:-30])


def gltf(**changes):
    """A square whose nodes turn it a quarter about z and lift it. glTF's v runs down."""
    corners = SQUARE[[0, 1, 2, 0, 2, 3]]
    data = np.r_[corners.ravel(), (corners[:, :2] * (1, -1) + (0, 1)).ravel()].astype("<f4").tobytes()
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"children": [1], "translation": [0, 0, 3]}, {"mesh": 0, "rotation": [0, 0, 0.5**0.5, 0.5**0.5]}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "material": 0}]}],
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}, "baseColorFactor": [1, 0.2, 1, 1]}}],
        "textures": [{"source": 0}],
        "images": [{"uri": "my%20paint.png"}],
        "accessors": [
            {"bufferView": 0, "byteOffset": start, "componentType": 5126, "count": 6, "type": kind}
            for start, kind in [(0, "VEC3"), (72, "VEC2")]
        ],
        "bufferViews": [{"buffer": 0, "byteLength": len(data)}],
        "buffers": [
            {"byteLength": len(data), "uri": "data:application/octet-stream;base64," + base64.b64encode(data).decode()}
        ],
    }
    return json.dumps(document | changes).encode()


def test_gltf_is_in_metres_and_placed_by_its_nodes(tmp_path, caplog):
    assert not read(tmp_path / "a.gltf", gltf()).colour_known and "texture is missing" in caplog.text
    write_texture(tmp_path / "my paint.png")
    painted = read(tmp_path / "a.gltf", gltf())
    assert painted.metres == 1 and painted.mesh.bounds == pytest.approx(np.array([[-1, 0, 3], [0, 1, 3]]))
    # A fifth of the light is level 124.
    assert quarters(painted) == pytest.approx(np.rot90(QUARTERS) * (1, 124 / 255, 1), abs=1)
    with pytest.raises(InputError, match="without compression"):
        read(tmp_path / "a.gltf", gltf(extensionsRequired=["KHR_draco_mesh_compression"]))
    with pytest.raises(InputError, match=r"'a\.bin', which is missing"):
        read(tmp_path / "a.gltf", gltf(buffers=[{"byteLength": 120, "uri": "a.bin"}]))


def step(prefix):
    """A ball of radius 20 about (100, 0, 50), in metres with this SI prefix."""
    entities = f"""APPLICATION_CONTEXT('automotive design')
        PRODUCT_CONTEXT('',#1,'mechanical')
        PRODUCT('ball','ball','',(#2))
        PRODUCT_DEFINITION_FORMATION('','',#3)
        PRODUCT_DEFINITION_CONTEXT('part definition',#1,'design')
        PRODUCT_DEFINITION('','',#4,#5)
        PRODUCT_DEFINITION_SHAPE('','',#6)
        (LENGTH_UNIT() NAMED_UNIT(*) SI_UNIT(.{prefix}.,.METRE.))
        (NAMED_UNIT(*) PLANE_ANGLE_UNIT() SI_UNIT($,.RADIAN.))
        (GEOMETRIC_REPRESENTATION_CONTEXT(3) GLOBAL_UNIT_ASSIGNED_CONTEXT((#8,#9)) REPRESENTATION_CONTEXT('',''))
        CARTESIAN_POINT('',(100.,0.,50.))
        AXIS2_PLACEMENT_3D('',#11,$,$)
        SPHERICAL_SURFACE('',#12,20.)
        CARTESIAN_POINT('',(100.,0.,30.))
        VERTEX_POINT('',#14)
        VERTEX_LOOP('',#15)
        FACE_BOUND('',#16,.T.)
        ADVANCED_FACE('',(#17),#13,.T.)
        CLOSED_SHELL('',(#18))
        MANIFOLD_SOLID_BREP('',#19)
        ADVANCED_BREP_SHAPE_REPRESENTATION('',(#20),#10)
        SHAPE_DEFINITION_REPRESENTATION(#7,#21)"""
    header = "FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));"
    data = "".join(f"#{n}={entity.strip()};\n" for n, entity in enumerate(entities.splitlines(), 1))
    return f"ISO-10303-21;\nHEADER;\n{header}\nENDSEC;\nDATA;\n{data}ENDSEC;\nEND-ISO-10303-21;\n"


@pytest.mark.parametrize(("prefix", "metres"), [("MILLI", 0.001), ("CENTI", 0.01)])
def test_step_states_its_unit_and_keeps_its_axes(tmp_path, capfd, prefix, metres):
    pytest.importorskip("cascadio")
    painted = read(tmp_path / "ball.stp", step(prefix))
    offsets = painted.mesh.vertices * painted.metres / metres - (100, 0, 50)
    assert np.linalg.norm(offsets, axis=1) == pytest.approx(20, abs=1e-3) and not capfd.readouterr().out
    assert area(painted) == pytest.approx(4 * np.pi * (20 * metres) ** 2, rel=0.01)
    with pytest.raises(InputError, match="entity #18, which is not there"):
        read(tmp_path / "ball.stp", step(prefix).replace("#18=", "#99="))


def test_step_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cascadio", None)
    with pytest.raises(InputError, match=r"\[step\]"):
        read(tmp_path / "ball.step", step("MILLI"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.obj", SQUARE_OBJ, "no faces"),
        ("a.obj", SQUARE_OBJ + "f 1 2 9", "not there"),
        ("a.obj", SQUARE_OBJ + "f 1 2 2", "no area"),
        ("a.obj", SQUARE_OBJ + "v 0 nan 0\nf 1 2 5", "not a number"),
        ("a.obj", SQUARE_OBJ + "f" + " 1 2 3" * 4000, "over 10,000 corners"),
        ("a.ply", "ply\nelement vertex 3\nelement face 5000000\nend_header\n", "over the limit of 4,000,000"),
    ],
    ids=lambda value: value[-20:],
)
def test_an_unusable_mesh_is_refused_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / name, content)


FILES = {"a.obj": f"{SQUARE_OBJ}f 1/1 2/2 3/3 4/4".encode(), "a.gltf": gltf(), "a.stl": stl(True), "b.stl": stl(False)}
FILES |= {"a.ply": ply("ascii", True), "b.ply": ply("binary_little_endian", True)}


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_mesh_is_read_or_refused_and_never_crashes(tmp_path, mutants, name):
    write_texture(tmp_path / "my paint.png")
    refused = 0
    for content in mutants(FILES[name], 100):
        try:
            assert np.isfinite(quarters(read(tmp_path / name, content))).all()
        except InputError:
            refused += 1
    assert refused > 10
