from pathlib import Path

from viewsphere import Camera, Pose
from viewsphere.capture.record import FramePose
from viewsphere.io.media.photo import Photo
from viewsphere.learning.lost import report_lost_photos
from viewsphere.learning.sources import Source, Unposed


def test_photos_without_a_pose_are_named(caplog):
    source = Source("photos", Unposed([Photo(n, Path(f"photos/{n}.jpg")) for n in range(12)], None))
    poses = [FramePose(n, Pose.identity(), Camera.assumed(4, 3)) for n in range(12)]
    report_lost_photos(source, poses)
    assert not caplog.text
    report_lost_photos(source, poses[:3] + poses[4:11])
    assert "2 of 12 photos got no pose and are left out: 3.jpg, 11.jpg." in caplog.text
    report_lost_photos(source, poses[:2])
    assert "9.jpg and 2 more." in caplog.text
