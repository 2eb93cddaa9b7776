"""The Bayes decision among the models and "nothing here".

It is Hornegger's eq. 14 and Hornegger's eq. 15, and Grzegorzek's eq. 8.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.detection.refit import Refit
from viewsphere.methods.interface import Hypothesis
from viewsphere.model import Model


class Verdict(NamedTuple):
    probability: float
    hypotheses: list[Hypothesis]
    """The poses of one object in one cluster, best first."""

    @property
    def best(self) -> Hypothesis:
        return self.hypotheses[0]


def decide(clusters: Iterable[Sequence[Hypothesis]], refit: Refit | None = None) -> list[Verdict]:
    """Each object of each cluster, most probable first: p = odds / (1 + the odds of every object in the cluster)."""
    verdicts = []
    for members in clusters:
        objects: dict[Model, list[Hypothesis]] = {}
        for member in members:
            objects.setdefault(member.model, []).append(member)
        log_total = np.logaddexp.reduce([0.0, *(poses[0].log_odds for poses in objects.values())])
        rivals = [Verdict(float(np.exp(poses[0].log_odds - log_total)), poses) for poses in objects.values()]
        verdicts += _refitted(rivals, refit) if refit else rivals
    return sorted(verdicts, key=lambda verdict: -verdict.probability)


def _refitted(rivals: Sequence[Verdict], refit: Refit) -> list[Verdict]:
    """At most one of them is there, so together they stay within 1."""
    chances = [refit.probability(verdict.probability, verdict.best.log_prior) for verdict in rivals]
    total = max(sum(chances), 1)
    return [Verdict(chance / total, verdict.hypotheses) for chance, verdict in zip(chances, rivals, strict=True)]
