"""Writing for the BOP toolkit: a results file, and a scene with its model. Its lengths are millimetres."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from viewsphere.compute.threads import parallel_map
from viewsphere.detection.detection import Detection
from viewsphere.errors import InputError
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.view import Lookup, View
from viewsphere.io.datasets.bop import object_id_in
from viewsphere.io.exports.mesh_file import ply_bytes
from viewsphere.io.files import new_folder, replacing, write_bytes
from viewsphere.io.media.photo import write_photo
from viewsphere.model import Model

MM_PER_M = 1000
# The toolkit reads this as unknown. Images are searched side by side, so none has a time of its own.
NO_TIME = -1


@contextmanager
def results_writer(path: Path, models: Sequence[Model]) -> Iterator[Callable[[int, int, Sequence[Detection]], None]]:
    """Gives `write(scene_id, image_id, detections)`."""
    object_ids = _object_ids(models)
    with replacing(path) as file:

        def write(scene_id: int, image_id: int, detections: Sequence[Detection]) -> None:
            for detection in detections:
                pose = detection.T_camera_object
                R, t = (" ".join(map(str, a.ravel().tolist())) for a in (pose.rotation, MM_PER_M * pose.translation))
                row = scene_id, image_id, object_ids[detection.object], detection.probability, R, t, NO_TIME
                file.write(",".join(map(str, row)).encode() + b"\n")

        file.write(b"scene_id,im_id,obj_id,score,R,t,time\n")
        yield write


def _object_ids(models: Sequence[Model]) -> dict[str, int]:
    """A guessed id would be scored against another object, so each name must state one."""
    ids: dict[str, int] = {}
    for model in models:
        if model.unit != "m":
            raise InputError(
                f"BOP results are in millimetres, and {model.name} has no size. Give it one with "
                "`viewsphere edit MODEL --size 95mm`."
            )
        if (number := object_id_in(model.name)) is None:
            raise InputError(
                f"BOP results number their objects, so name {model.name} after its id, as with "
                "`viewsphere edit MODEL --name obj_000006`."
            )
        if number in ids.values():
            raise InputError(f"Several models have the BOP id {number}. Give each its own.")
        ids[model.name] = number
    return ids


def write_scene(path: Path, views: Sequence[View], shape: Mesh, colours: np.ndarray, object_id: int) -> None:
    """Masked views and their shape, in metres. Image ids are the views' frames, unless those repeat."""
    frames = [int(view.frame) for view in views]
    ids = frames if len(set(frames)) == len(frames) else range(len(views))
    with new_folder(path) as folder:
        entries = parallel_map(lambda n: _write_view(folder, ids[n], views[n], shape, object_id), range(len(views)))
        for name, column in zip(("camera", "gt", "gt_info"), zip(*entries, strict=True), strict=True):
            _write_json(folder / f"scene_{name}.json", dict(zip(ids, column, strict=True)))
        shape = Mesh(MM_PER_M * shape.vertices, shape.faces)
        write_bytes(folder / f"models/obj_{object_id:06}.ply", ply_bytes(shape, colours, "mm"))
        keys = "diameter", "min_x", "min_y", "min_z", "size_x", "size_y", "size_z"
        extent = shape.diameter, *shape.bounds[0], *np.ptp(shape.bounds, axis=0)
        _write_json(folder / "models/models_info.json", {object_id: dict(zip(keys, extent, strict=True))})


def _write_view(folder: Path, image_id: int, view: View, shape: Mesh, object_id: int) -> tuple[dict, list, list]:
    """Returns its entries in scene_camera, scene_gt and scene_gt_info."""
    view = _undistorted(view)
    camera, pose, visible = view.camera, view.T_camera_object, view.mask
    assert visible is not None
    # Like the toolkit, count what lies up to an image's size beyond the border.
    is_cut = visible[[0, -1]].any() or visible[:, [0, -1]].any()
    left, top = (camera.width, camera.height) if is_cut else (0, 0)
    whole = rasterise(shape, camera.cropped(-left, -top, camera.width + 2 * left, camera.height + 2 * top), pose).mask
    within = whole[top : top + camera.height, left : left + camera.width]
    within[:] = visible | (within & view.occluded)
    write_photo(folder / f"rgb/{image_id:06}.jpg", view.image)
    for kind, mask in (("mask", within), ("mask_visib", visible)):
        write_photo(folder / f"{kind}/{image_id:06}_000000.png", mask * np.uint8(255))
    x, y, width, height = cv2.boundingRect(whole.view(np.uint8))
    info = {
        "bbox_obj": [x - left, y - top, width, height],
        "bbox_visib": cv2.boundingRect(visible.astype(np.uint8)),
        "px_count_all": int(whole.sum()),
        "px_count_valid": 0,  # It counts pixels with a measured depth.
        "px_count_visib": int(visible.sum()),
        "visib_fract": visible.sum() / max(whole.sum(), 1),
    }
    truth = {"cam_R_m2c": pose.rotation.ravel().tolist(), "cam_t_m2c": (MM_PER_M * pose.translation).tolist()}
    return {"cam_K": camera.matrix.ravel().tolist(), "depth_scale": 1.0}, [{"obj_id": object_id, **truth}], [info]


def _undistorted(view: View) -> View:
    """BOP's cameras are pinholes. What the lens did not see is black."""
    if not (view.camera.distortion or view.camera.fisheye):
        return view
    assert view.mask is not None
    pinhole = replace(view.camera, distortion=(), fisheye=False)
    lookup = Lookup.of(view.camera, np.eye(3), pinhole)
    image, mask = lookup.read(view.image) * lookup.within[..., None], (lookup.read(view.mask) > 127) & lookup.within
    return replace(view, image=image, camera=pinhole, mask=mask)


def _write_json(path: Path, entries: dict[int, Any]) -> None:
    rows = ",\n".join(f'  "{key}": {json.dumps(entries[key])}' for key in sorted(entries))
    write_bytes(path, f"{{\n{rows}\n}}\n".encode())
