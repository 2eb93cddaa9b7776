import numpy as np
import pytest

import viewsphere
from viewsphere.geometry.camera import Camera
from viewsphere.synthetic.scene import Scene
from viewsphere.synthetic.shots import looking_from, standing


@pytest.fixture(scope="session")
def recognizer(toy_model):
    return viewsphere.Recognizer([toy_model.renamed("toy")])


@pytest.fixture(scope="session")
def shoot(toy):
    """A picture of copies of the toy, each given by where it stands and how it is turned."""

    def picture(*places, azimuth=-np.pi / 2, seed=0, camera=None, solid=toy):
        scene = Scene([(solid, standing(solid, *place)) for place in places], "plain", seed=3)
        T_camera_world = looking_from(np.array([0, 0, 0.04]), 0.5, azimuth, 0.6)
        return scene.render(camera or Camera.centred(320, 240, 330), T_camera_world, seed)

    return picture


@pytest.fixture(scope="session")
def model_file(recognizer, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "toy.vsm"
    viewsphere.save(recognizer.models[0].renamed("<b>toy"), path)
    return path
