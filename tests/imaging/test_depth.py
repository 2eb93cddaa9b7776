import numpy as np
import pytest

from viewsphere.detection.checks import checked_observation
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera

CAMERA, IMAGE = Camera.centred(64, 48, 60), np.zeros((48, 64, 3), np.uint8)


def test_smaller_depth_is_enlarged_without_points_in_the_air_and_holes_become_zero():
    depth = np.full((24, 32), 2.0)
    depth[:, :16], depth[0, :3] = 1.0, (np.nan, np.inf, -1)
    observation = checked_observation(IMAGE, CAMERA, depth)
    assert observation.depth.dtype == np.float32
    assert (observation.depth[2:, :32] == 1).all()
    assert (observation.depth[:, 32:] == 2).all()
    assert not observation.depth[:2, :6].any()
    assert observation.cropped(24, 8, 8, 4, shrink=2).depth.tolist() == [[1] * 4 + [2] * 4] * 4


@pytest.mark.parametrize(
    ("depth", "camera", "cause"),
    [
        (np.full((48, 64), 800, np.uint16), CAMERA, "depth / 1000"),
        (np.full((48, 64), 800.0), CAMERA, "wrong unit"),
        (np.full((48, 64), 0.0008), CAMERA, "wrong unit"),
        (np.ones((48, 85)), CAMERA, "aligned"),
        (np.ones((48, 64, 3)), CAMERA, "height, width"),
        (np.ones((48, 64)), None, "intrinsics"),
    ],
)
def test_bad_depth_is_refused_with_its_cause(depth, camera, cause):
    with pytest.raises(InputError, match=cause):
        checked_observation(IMAGE, camera, depth)
