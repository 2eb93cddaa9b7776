"""What the default method learns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import ArrayRecord
from viewsphere.compute.threads import beside
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.view import View
from viewsphere.methods.default.appearance import AppearanceDensity, learn_appearance
from viewsphere.methods.default.cues.keypoint_index import learn_described_features
from viewsphere.methods.default.learn.alignment import Corrections, learn_aligned_bank
from viewsphere.methods.default.structure import DescribedFeatures
from viewsphere.methods.default.uncertainty import USUAL_NOISE, PoseNoise
from viewsphere.model import unit_mesh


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
