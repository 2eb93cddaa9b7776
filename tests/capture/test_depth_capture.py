"""A bowl of its table's own colour, which outlines alone would fill and colours cannot cut out."""

import numpy as np
import pytest

from viewsphere.capture.depth import DepthView, Ranges, cut_out, hollowed
from viewsphere.errors import CaptureError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.raster import rasterise
from viewsphere.geometry.pose import Pose, look_at
from viewsphere.geometry.view import View
from viewsphere.synthetic.scene import Picture, Scene
from viewsphere.synthetic.sensor import Sensor
from viewsphere.synthetic.shots import looking_from, standing
from viewsphere.synthetic.solids import assemble, lathe

CAMERA, UNIT_M = Camera.centred(240, 180, 260), 0.37
BOWL = assemble("bowl", [lathe([(0, 0), (50, 0), (70, 60), (58, 60), (42, 12), (0, 12)], (128, 128, 128))])


@pytest.fixture(scope="module")
def filmed():
    """Posed in a unit that is not known."""
    scene, rng, image = (
        Scene([(BOWL, standing(BOWL))], "plain"),
        np.random.default_rng(0),
        np.full((180, 240, 3), 128, np.uint8),
    )
    path = [looking_from(np.array([0, 0, 0.03]), 0.4, 2.4 * n, 0.3 + 0.07 * n) for n in range(16)]
    measured = [
        Sensor(cell_px=1).measured(Picture(image, CAMERA, T, None, scene).depth(), image, CAMERA, rng) for T in path
    ]
    poses = [Pose(T.rotation, T.translation / UNIT_M) for T in path]
    capture = cut_out(
        [View(image, CAMERA, T) for T in poses], [DepthView(z, CAMERA, T) for z, T in zip(measured, poses, strict=True)]
    )
    return capture, [
        DepthView(z, CAMERA, view.T_camera_object) for z, view in zip(measured, capture.views, strict=True)
    ]


def test_depth_cuts_it_out_measures_it_and_carves_its_hollow(filmed):
    capture, depths = filmed
    ranges = Ranges.of(capture.shape, depths)
    metres = ranges.scale()
    assert metres == pytest.approx(UNIT_M * capture.S_given_capture.scale, rel=0.025)
    shape = hollowed(capture, ranges, metres)
    np.testing.assert_allclose(metres * np.ptp(shape.bounds, axis=0)[:2], 0.14, atol=0.008)
    above = look_at(np.array([0, 0, 3.0]), np.zeros(3))
    filled, carved = (rasterise(mesh, CAMERA, above).depth[90, 120] for mesh in (capture.shape, shape))
    assert metres * (carved - (3 - shape.bounds[1, 2])) == pytest.approx(0.048, abs=0.008)
    assert metres * (carved - filled) > 0.015


def test_depth_of_other_frames_is_refused(filmed):
    capture, depths = filmed
    wrong = [depth._replace(z=depth.z * (0.8 + 0.03 * n)) for n, depth in enumerate(depths)]
    with pytest.raises(CaptureError, match="does not fit these frames"):
        Ranges.of(capture.shape, wrong).scale()
