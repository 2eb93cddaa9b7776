"""Learning more from a model's stored views and some new ones, without the first footage."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from viewsphere.compute.threads import beside
from viewsphere.errors import InputError
from viewsphere.geometry.camera import Camera
from viewsphere.geometry.mesh.triangles import Mesh
from viewsphere.geometry.pose import Pose
from viewsphere.geometry.view import View, spread_views
from viewsphere.methods.default.appearance import ANCHORS, learn_appearance
from viewsphere.methods.default.cues.keypoint_index import learn_described_features
from viewsphere.methods.default.learn.alignment import NO_CORRECTIONS, Corrections, learn_aligned_bank
from viewsphere.methods.default.learn.densities import DefaultDensities
from viewsphere.methods.default.probes import ModelKind
from viewsphere.methods.default.rendering import MAX_PIXELS, NEAREST_DEPTH, ViewBank, learn_view_bank, radius_px
from viewsphere.methods.interface import Extension
from viewsphere.model import Model, unit_frame, unit_mesh

# Fewer views than this cannot be fitted by each other, and stay as the search posed them.
MIN_ALIGNED_VIEWS = 5


def check(model: Model[DefaultDensities]) -> None:
    if model.densities.kind is ModelKind.BARE:
        raise InputError(f"{model.name} is a mesh without colours, so pictures add nothing to it. Film the object.")


def stored_views(model: Model[DefaultDensities]) -> list[View]:
    """A bank keeps only the core of each mask, so that is grown again."""
    bank, S_learned_unit, views = model.densities.appearance.bank, unit_frame(model.learned_shape), []
    for crop, rotation, distance in zip(bank.crops, bank.rotations, bank.distances, strict=True):
        core = (crop[..., 3] >= NEAREST_DEPTH).view(np.uint8)
        mask = cv2.dilate(core, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))).view(bool)
        camera = Camera.centred(bank.size, bank.size, radius_px(bank.size) * distance)
        pose = S_learned_unit.pose(Pose(rotation, np.array([0, 0, distance])))
        views.append(View(np.ascontiguousarray(crop[..., :3]), camera, pose, mask))
    return views


def extended(
    model: Model[DefaultDensities], views: Sequence[View], shape: Mesh, rng: np.random.Generator
) -> DefaultDensities:
    """The stored views were aligned when they were learned, and have no background to be aligned by again."""
    known, size = model.densities, model.densities.appearance.bank.size
    old, room = stored_views(model), MAX_PIXELS // size**2
    views = spread_views(views, shape.centre, max(room - len(old), room // 2))
    if len(views) >= MIN_ALIGNED_VIEWS:
        new, corrections, _ = learn_aligned_bank(views, shape, size)
    else:
        new, corrections = learn_view_bank(views, shape, size), NO_CORRECTIONS
    kept = learn_view_bank(spread_views(old, shape.centre, room - len(views)), shape, size)
    bank, mesh = ViewBank(*_joined(kept, new, "crops", "rotations", "distances")), unit_mesh(shape)
    # Corrections lead to the given poses, which a mesh's own shape already has.
    if known.kind is ModelKind.FILMED:
        known = replace(known, corrections=Corrections(*_joined(known.corrections, corrections, "directions", "moves")))
    with beside(lambda: learn_described_features(bank, mesh, True)) as features:
        return replace(known, appearance=learn_appearance(bank, mesh, True, rng), structure=features())


def all_round(model: Model[DefaultDensities]) -> Model[DefaultDensities]:
    known = model.densities
    if len(known.appearance.anchors) == ANCHORS:
        return model
    has_colours, rng = known.kind is not ModelKind.BARE, np.random.default_rng(0)
    appearance = learn_appearance(known.appearance.bank, model.unit_shape, has_colours, rng, all_round=True)
    return replace(model, densities=replace(known, appearance=appearance))


def _joined(first: object, second: object, *names: str) -> list[np.ndarray]:
    return [np.concatenate([getattr(first, name), getattr(second, name)]) for name in names]


EXTENSION = Extension(check, stored_views, extended, all_round)
