import numpy as np

from viewsphere.geometry.pose import Pose, rotation_from_vector
from viewsphere.tracking.flips import OtherPose

FRONT, BACK = Pose(np.eye(3), (0, 0, 9)), Pose(rotation_from_vector((0, np.pi, 0)), (0, 0, 9))


def test_a_slight_lead_is_reported_but_does_not_flip_the_track():
    other = OtherPose()
    assert [other.choose([BACK, FRONT], [6.0, 5.0], FRONT) for _ in range(20)] == [1] * 20
    assert other.choose([FRONT], [5.0], FRONT) == 0
    np.testing.assert_allclose((FRONT @ other.T_followed_other).matrix, BACK.matrix, atol=1e-9)
    assert 0.9 < other.log_ratio < 1


def test_a_clear_lead_takes_over_and_the_old_pose_is_forgotten_in_time():
    other = OtherPose()
    assert [other.choose([BACK, FRONT], [9.0, 2.0], FRONT) for _ in range(2)] == [1, 0]
    for _ in range(200):
        other.choose([BACK], [9.0], BACK)
    assert other.T_followed_other is None


def test_the_only_pose_is_followed_however_far_it_has_turned():
    assert OtherPose().choose([BACK], [1.0], FRONT) == 0


def test_a_turn_that_one_frame_forced_is_undone_by_a_slight_lead():
    other = OtherPose()
    assert other.choose([BACK], [1.0], FRONT) == 0
    assert other.choose([FRONT, BACK], [3.0, 2.0], BACK) == 0
    assert other.choose([BACK, FRONT], [3.0, 2.0], FRONT) == 1
