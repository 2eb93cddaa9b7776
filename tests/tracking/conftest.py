import numpy as np
import pytest
from scipy.special import logit

import viewsphere
from viewsphere.geometry.camera import Camera
from viewsphere.imaging.observation import Observation
from viewsphere.synthetic.objects import plain_object
from viewsphere.synthetic.scene import Scene
from viewsphere.synthetic.shots import looking_from, scattered_views, standing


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
def duck():
    """A crimson one, and its model."""
    solid = plain_object(6)
    views = scattered_views(solid, 20, Camera.centred(160, 120, 170), elevation_deg=(25, 45))
    return solid, viewsphere.learn(views, name="duck")


@pytest.fixture(scope="session")
def doubting():
    """A recognizer whose prior leaves the last model, in this picture, at this probability, whatever the weights."""

    def recognizer(models, picture, probability):
        sure, rare = viewsphere.Recognizer(models, fast=True), models[-1]
        found = sure.searches.find(Observation(picture.image, picture.camera), picture.camera)
        evidence = max(one.evidence for one in found if one.model is rare)
        return viewsphere.Recognizer(models, {rare.name: np.exp(logit(probability) - evidence)}, fast=True)

    return recognizer


@pytest.fixture(scope="session")
def model_file(recognizer, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "toy.vsm"
    viewsphere.save(recognizer.models[0].renamed("<b>toy"), path)
    return path
