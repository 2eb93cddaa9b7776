"""The files that the manual's examples name. The "mug" is the toy of the other tests."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import trimesh
from PIL import Image

import viewsphere
from viewsphere import Camera, Pose
from viewsphere.drawing import sheet
from viewsphere.geometry.pose import rotation_from_vector
from viewsphere.io.camera_file import write_camera
from viewsphere.io.media.video import video_writer
from viewsphere.synthetic.objects import plain_object
from viewsphere.synthetic.scene import Picture, Scene
from viewsphere.synthetic.shots import (
    distance_for,
    film,
    handheld_clip,
    handheld_path,
    looking_from,
    scattered_views,
    standing,
)

ROOT = Path(__file__).parents[2]
SMALL, VGA = Camera.centred(160, 120, 260), Camera.centred(640, 480, 600)
# The printed pages are reduced by this much before they are laid into a picture.
PAGE_STEP = 6


@pytest.fixture(scope="session")
def walk(toy, toy_views):
    """Over half a lap round the toy, with the marker beside it."""
    marker = sheet.marker_page()[::PAGE_STEP, ::PAGE_STEP]
    top, left = np.array(marker.shape) // 2 - 75
    T_object_marker = Pose(np.eye(3), (0, toy.mesh.bounds[1, 1] + 0.045, toy.mesh.bounds[0, 2]))
    views = handheld_clip(toy, 48, toy_views[0].camera, turns=0.6, seed=1)
    return [with_page(view, marker[top : top + 150, left : left + 150], T_object_marker) for view in views]


@pytest.fixture(scope="session")
def photographed(toy_views, walk):
    """photo.jpg: on another table, from a side that the walk saw."""
    return min(toy_views, key=lambda view: view.T_camera_object.angle_to(walk[24].T_camera_object))


@pytest.fixture(scope="session")
def example_files(tmp_path_factory, toy, toy_views, toy_model, walk, photographed, write_bop):
    folder = tmp_path_factory.mktemp("examples")
    write_captures(folder, toy, walk)
    write_models(folder, toy_model)
    write_queries(folder, photographed, toy_views[10:12])
    write_depths(folder, toy, photographed)
    write_rig(folder, toy)
    write_bop(folder / "test/000002", toy_views[21:36:3], object_id=6)
    write_bop(folder / "station", toy_views[:20])
    return folder


@pytest.fixture(scope="session")
def example_names(toy_views):
    """What the Python examples leave to the reader."""
    recordings = [(view.image, view.T_camera_object.inverse().matrix, view.mask) for view in toy_views[::2]]
    left, right = rig()[1]
    return {"recordings": recordings, "T_left_rig": left, "T_right_rig": right}


def write_captures(folder, toy, walk):
    camera, place = walk[0].camera, standing(toy)
    write_video(folder / "mug.mp4", walk)
    write_photos(folder / "photos", walk[::4])
    write_video(folder / "board.mp4", board_views())
    trimesh.Trimesh(1000 * toy.mesh.vertices, toy.mesh.faces).export(folder / "part.obj")
    label = np.dstack([walk[0].image, np.full((240, 320), 255, np.uint8)])
    Image.fromarray(np.pad(label, [(9,), (9,), (0,)])).save(folder / "label.png")

    turn = rotation_from_vector((np.pi / 2, 0, 0))
    lying = Pose(turn, (0, 0, -(toy.mesh.vertices @ turn[2]).min()))
    path = handheld_path(lying.translation, distance_for(toy, camera, 0.55), 40, seed=1, turns=0.5)
    write_video(folder / "on-its-side.mp4", film(Scene([(toy, lying)], "textured"), camera, path))

    path = [looking_from(place.translation, distance_for(toy, SMALL, 0.7), n * np.pi / 4, 0.4) for n in range(8)]
    write_photos(folder / "turntable", film(Scene([(toy, place)], "black"), SMALL, path))


def write_models(folder, toy_model):
    other = viewsphere.learn(scattered_views(plain_object(0), 12, SMALL))
    for name, model in {"mug": toy_model, "part": toy_model, "obj_000006": toy_model, "box": other}.items():
        viewsphere.save(model, folder / f"{name}.vsm")
    (folder / "models").mkdir()
    shutil.copy(folder / "mug.vsm", folder / "models")


def write_queries(folder, view, others):
    Image.fromarray(view.image).save(folder / "photo.jpg", quality=95)
    write_camera(folder / "camera.yml", view.camera)
    write_photos(folder / "folder", others)
    (folder / "clips").mkdir()
    for name in "clip.mp4", "clips/a.mp4", "clips/b.mp4":
        write_video(folder / name, [view] * 2)
    robot = dict.fromkeys(["T_base_gripper", "T_gripper_camera", "T_object_grasp"], np.eye(4).tolist())
    (folder / "robot.json").write_text(json.dumps(robot))


def write_depths(folder, toy, view):
    place = standing(toy)
    picture = Picture(view.image, view.camera, view.T_camera_object @ place.inverse(), None, Scene([(toy, place)]))
    Image.fromarray(np.uint16(1000 * np.nan_to_num(picture.depth(), posinf=0).clip(0, 9))).save(folder / "depth.png")
    for source, target in (("photo.jpg", "rgb/0.jpg"), ("depth.png", "depth/0.png")):
        (folder / "take" / target).parent.mkdir(parents=True)
        shutil.copy(folder / source, folder / "take" / target)
    np.savetxt(folder / "take/cam_K.txt", view.camera.matrix)


def rig():
    """The manual's own rig file, and its poses."""
    text = re.search(r"(?s)```json\n(.*?)```", (ROOT / "docs/several-cameras.md").read_text("utf-8"))[1]
    return text, [np.array(camera["T_camera_rig"]) for camera in json.loads(text)["cameras"]]


def write_rig(folder, toy):
    (text, poses), place = rig(), standing(toy)
    (folder / "rig.json").write_text(text)
    T_rig_world = looking_from(place.translation, 0.5, -1.5, 0.6)
    views = film(Scene([(toy, place)], "plain"), VGA, [Pose(T[:3, :3], T[:3, 3]) @ T_rig_world for T in poses])
    for name, view in zip(["left", "right"], views, strict=True):
        Image.fromarray(view.image).save(folder / f"{name}.jpg", quality=95)
        write_camera(folder / f"{name}.yml", VGA)
    write_video(folder / "belt.mp4", views[:1] * 2)


def board_views():
    camera, page = Camera.centred(480, 360, 420), sheet.board_page()[::PAGE_STEP, ::PAGE_STEP]
    for n in range(8):
        turn = rotation_from_vector(0.5 * np.array([np.cos(n), np.sin(n), 0])) @ np.diag([1.0, -1, -1])
        pose = Pose(turn, (0.06 * np.cos(2 * n), 0.04 * np.sin(2 * n), 0.33))
        view = viewsphere.View(np.full((360, 480, 3), 128, np.uint8), camera, pose, np.zeros((360, 480), bool))
        yield with_page(view, page, Pose(np.eye(3), np.zeros(3)))


def with_page(view, page, T_object_page):
    """The view with a printed page lying face up behind the object."""
    metres, (height, width) = PAGE_STEP / (1000 * sheet.PX_PER_MM), page.shape
    to_plane = np.array([[metres, 0, -metres * width / 2], [0, -metres, metres * height / 2], [0, 0, 1]])
    H = view.camera.matrix @ (view.T_camera_object @ T_object_page).matrix[:3, [0, 1, 3]] @ to_plane
    image, ink = view.image.copy(), cv2.cvtColor(cv2.GaussianBlur(page, (0, 0), 1), cv2.COLOR_GRAY2RGB)
    cv2.warpPerspective(ink, H, image.shape[1::-1], image, borderMode=cv2.BORDER_TRANSPARENT)
    return replace(view, image=np.where(view.mask[..., None], view.image, image))


def write_video(path, views):
    with video_writer(path) as write:
        for view in views:
            write(view.image)


def write_photos(folder, views):
    folder.mkdir()
    for n, view in enumerate(views):
        Image.fromarray(view.image).save(folder / f"{n}.jpg", quality=95)
