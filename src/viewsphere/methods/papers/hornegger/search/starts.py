"""The random search's first poses: two features laid on two points, as seen from one direction.

Uniform poses, as in the paper, almost never come within a few pixels of the truth in six dimensions.
"""

import numpy as np

from viewsphere.methods.papers.hornegger.search.pairing import PointMap, best_pairs
from viewsphere.methods.papers.hornegger.search.score import POSE_SIZE, PackedSearch
from viewsphere.methods.papers.hornegger.search.templates import PairTemplates

MAX_TRIALS = 3_000_000


def starting_poses(templates: PairTemplates, point_map: PointMap, packed: PackedSearch, count: int) -> np.ndarray:
    """The best of each template's best pairings (count or fewer, POSE_SIZE)."""
    scores, pairings = _tried_on_pairs(templates, point_map, packed)
    chosen = np.argsort(-scores, kind="stable")[: min(count, np.isfinite(scores).sum())]
    return _poses(templates, chosen, point_map, pairings[chosen], packed.radius)


def _tried_on_pairs(
    templates: PairTemplates, point_map: PointMap, packed: PackedSearch
) -> tuple[np.ndarray, np.ndarray]:
    """Each template's best score, and the two points (n_templates, 2) that give it."""
    scores, pairings = np.full(len(templates.related), -np.inf), np.zeros((len(templates.related), 2), int)
    budget = MAX_TRIALS
    for on_related in True, False:
        members, pairs = np.flatnonzero(templates.related == on_related), point_map.pairs[on_related]
        trials = len(members) * len(pairs)
        # After a sizeable search of the related pairs, a mere sample of all the others is not worth its time.
        if trials and (budget == MAX_TRIALS or trials < budget):
            scores[members], pairings[members] = best_pairs(
                templates, members, point_map, pairs[: budget // len(members)], packed.noise, packed.max_blur
            )
            budget -= trials if trials > MAX_TRIALS // 20 else 0
    return scores, pairings


def _poses(
    templates: PairTemplates, chosen: np.ndarray, point_map: PointMap, pairs: np.ndarray, radius: float
) -> np.ndarray:
    """Those that lay each chosen template on its pair of points."""
    first, second = ((point_map.points[:, :2] * point_map.cell_size + point_map.origin) @ [1, 1j])[pairs].T
    centres = first + templates.centres[chosen] * (second - first)
    similarities = (second - first) / templates.spans[chosen]

    # Back from the stereographic plane: t is the squared tangent of half the angle from the axis.
    t = np.minimum(np.abs(centres * point_map.inverse_focal / 2) ** 2, 0.9)
    centres, scales = centres / (1 - t), np.abs(similarities) / (1 - t) / radius
    rows = templates.rotations[chosen].reshape(-1, 3, 3)
    rolled = (rows[:, 0] + 1j * rows[:, 1]) * (similarities / np.abs(similarities))[:, None]
    rest = np.array([centres.real, centres.imag, np.log(scales), np.full(len(t), point_map.inverse_focal)]).T
    return np.c_[rolled.real, rolled.imag, rows[:, 2], rest].reshape(-1, POSE_SIZE)
