"""What the default method learns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.appearance.density import AppearanceDensity, learn_appearance
from viewsphere.appearance.views import unit_mesh
from viewsphere.arrays import ArrayRecord
from viewsphere.compute.threads import beside
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.view import View
from viewsphere.recognition.default.alignment import Corrections, learn_aligned_bank
from viewsphere.recognition.default.keypoint_index import learn_described_features
from viewsphere.recognition.default.uncertainty import USUAL_NOISE, PoseNoise
from viewsphere.structure.descriptors import DescribedFeatures


@dataclass(frozen=True, eq=False)
class DefaultDensities(ArrayRecord):
    appearance: AppearanceDensity
    structure: DescribedFeatures
    corrections: Corrections
    noise: PoseNoise = USUAL_NOISE


def learn_default(views: Sequence[View], shape: Mesh, rng: np.random.Generator) -> DefaultDensities:
    (bank, corrections, noise), mesh = learn_aligned_bank(views, shape), unit_mesh(shape)
    with beside(lambda: learn_described_features(bank, mesh)) as features:
        return DefaultDensities(learn_appearance(bank, mesh, rng), features(), corrections, noise)
