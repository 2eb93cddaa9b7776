from dataclasses import replace

import numpy as np
import pytest

import viewsphere
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.pose import Pose
from viewsphere.imaging.rle import mask_rle
from viewsphere.synthetic.shots import VGA, cluttered_picture


@pytest.mark.parametrize("camera", [VGA, replace(VGA, distortion=(-0.25, 0.08))], ids=["pinhole", "barrel"])
def test_the_mask_leaves_out_an_unknown_occluder(toy_model, toy, camera):
    picture = cluttered_picture(toy, 3, camera, hidden=0.3)
    (detection,) = viewsphere.Recognizer([toy_model]).find(picture.image, camera)
    truth = picture.view()
    outline = rasterise(toy.mesh, camera, truth.T_camera_object).mask
    for mask, wanted, least in (
        (detection.mask, truth.mask, 0.9),
        (detection.hidden_mask, outline & ~truth.mask, 0.75),
    ):
        assert (mask & wanted).sum() / (mask | wanted).sum() > least
    assert detection.visible_fraction == pytest.approx(1 - picture.hidden_share(), abs=0.06)
    rows, columns = np.nonzero(outline)
    np.testing.assert_allclose(detection.box, (columns.min(), rows.min(), columns.max(), rows.max()), atol=5)


def test_without_pixel_evidence_the_mask_is_the_outline_less_nearer_detections(posed_model, concluded):
    camera, models = Camera.centred(320, 240, 400), (posed_model, posed_model.renamed("near"))
    poses = Pose(np.eye(3), (0, 0, 0.6)), Pose(np.eye(3), (0.05, 0.02, 0.45))
    far, near = concluded(camera, *((model, T, 9.0) for model, T in zip(models, poses, strict=True)))
    behind, before = (rasterise(posed_model.shape, camera, T).mask for T in poses)
    assert np.array_equal(far.mask, behind & ~before) and np.array_equal(far.hidden_mask, behind & before)
    assert np.array_equal(near.mask, before) and near.visible_fraction == 1
    assert 0.9 > far.visible_fraction == pytest.approx(far.mask.sum() / behind.sum(), abs=0.03)


@pytest.mark.parametrize("x", [-0.2, -0.5])
def test_what_lies_beyond_the_border_is_not_visible(toy_model, x):
    camera, T = Camera.centred(320, 240, 400), Pose(np.eye(3), (x, 0, 0.5))
    detection = viewsphere.Detection(toy_model, 1.0, T, np.eye(6), camera)
    whole = rasterise(toy_model.shape, camera.cropped(-400, 0, 720, 240), T).mask
    assert np.array_equal(detection.mask, whole[:, 400:]) and detection.box[0] == 0
    assert detection.visible_fraction == pytest.approx(whole[:, 400:].sum() / whole.sum(), abs=0.03)


def test_runs_go_down_the_columns_and_start_with_false():
    assert mask_rle(np.array([[0, 1, 1], [0, 1, 0]], bool)) == {"size": [2, 3], "counts": [2, 3, 1]}
    assert mask_rle(np.ones((2, 2), bool))["counts"] == [0, 4]
