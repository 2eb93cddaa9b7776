"""How the weights do on scenes that they were not fitted on."""

from collections.abc import Iterator, Sequence

import numpy as np

from tools.fit.covariance import REGION, misfits
from tools.fit.evidence import leaders
from tools.fit.harvest import Harvest
from viewsphere.methods.default.evidence import Scorers
from viewsphere.methods.default.probes import ModelKind

# In radii: a pose that refinement can usually put right, and one that is right.
NEAR, RIGHT = 0.3, 0.15
HEADINGS = (
    "Scenes", "Model", "Objects", "Proposed", "Stage 1", "Stage 2", "Stage 3", "Final", "Ranked first", "Recall",
    "False a scene", "ECE", "Covered",
)  # fmt: skip


def report(harvests: Sequence[Harvest], scorers: Scorers, covariance: np.ndarray, with_network: bool) -> str:
    """A Markdown table. False detections and calibration are of whole scenes."""
    rows = [HEADINGS, ["---"] * len(HEADINGS)]
    for source in sorted({one.source for one in harvests}):
        scenes = [one for one in harvests if one.source == source]
        rows += [[source, *row] for row in _rows(scenes, scorers, covariance, with_network, list(ModelKind))]
    rows += [["all", *row] for row in _rows(harvests, scorers, covariance, with_network, [None])]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _rows(
    harvests: Sequence[Harvest],
    scorers: Scorers,
    covariance: np.ndarray,
    with_network: bool,
    kinds: list[ModelKind | None],
) -> Iterator[list[str]]:
    outcomes, probabilities, rightness = [], [], []
    for one in harvests:
        rows, _, probability, _ = leaders(one, scorers, with_network)
        labels = one.finals.labels
        probabilities.append(probability)
        rightness.append(labels.instance[rows] >= 0)
        for n, kind in one.findable:
            stages = [one.proposed, *(stage.labels for stage in one.stages), labels]
            limits = zip(stages, [NEAR] * 3 + [RIGHT] * 2, strict=True)
            reached = [(stage.error[stage.instance == n] < most).any() for stage, most in limits]
            own = labels.instance[rows] == n
            ranked_first, recalled = (labels.error[rows][own][:1] < RIGHT).any(), (probability[own] >= 0.5).any()
            outcomes.append([kind, *reached, ranked_first, recalled])
    p, right = np.concatenate(probabilities), np.concatenate(rightness)
    bins = np.minimum(p * 5, 4).astype(int)
    ece = sum(abs((p - right)[bins == n].sum()) for n in range(1, 5)) / max((bins > 0).sum(), 1)
    of_scenes = ((p >= 0.5) & ~right).sum() / len(harvests), ece
    for kind in kinds:
        if own := [outcome[1:] for outcome in outcomes if kind in (None, outcome[0])]:
            poses = [pose for one in harvests for pose in one.poses if kind in (None, pose.kind)]
            covered = f"{np.mean(misfits(poses, covariance) < REGION):.2f}" if poses else ""
            figures = (f"{figure:.2f}" for figure in (*np.mean(own, 0), *of_scenes))
            yield ["any" if kind is None else kind.name.lower(), str(len(own)), *figures, covered]
