"""Fitting the scorers of the cascade, and their floors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tools.fit.harvest import ERRORS, Harvest
from tools.fit.inputs import check_enough
from tools.fit.regression import averaged, fitted_scorer, logistic_line, logistic_offset, on_columns
from tools.fit.scenes import OTHER_REAL_FRAMES
from viewsphere.methods.default.cues.features import FEATURE_TERMS
from viewsphere.methods.default.evidence import (
    FINAL_TERMS,
    NETWORK_TERMS,
    RIGHT_PLACE,
    RIGHT_POSE,
    TERMS_OF,
    ContextTerms,
    Scorer,
    Scorers,
)
from viewsphere.methods.default.final import evidence_of
from viewsphere.methods.priors import USUAL_MODELS

# A stage's floor lets this share of the objects go on that it has a right pose for.
KEPT_SHARE = 0.995
# After the last stages, what is less likely than 1 in 400 is dropped.
FINAL_FLOOR = -6.0
# Real frames are few, and each counts as this many made scenes.
REAL_WEIGHT = 2
# A hidden layer says anything about what is unlike its scenes, and real pictures often are. So a plain regression
# has this share of the last two scorers. Of the very last, the second share is of one that hears little but the
# network, whose features suffer least from another camera.
LINEAR_SHARE, NETWORK_ALONE_SHARE = 0.3, 0.35
# That one also hears what the object is like, and its hue, to which the network is all but blind.
OF_OBJECT = "in_view", "plain", "textured", "colourfulness", "view_gap", "enlarged"
OF_HUE = "colour_agreement", "cell_colour", "cast", "cast_against_image", "saturating", "chroma_correlation"
NETWORK_ALONE = (*ContextTerms._fields, *OF_OBJECT, *OF_HUE, *FEATURE_TERMS)
_MESH_TERMS = [FINAL_TERMS.index("painted_mesh"), FINAL_TERMS.index("bare_mesh")]
# The first round's guess, which only has to bring right poses to the final stage now and then.
PLAIN_WEIGHTS = {
    "constant": -6, "too_small": -20, "outline_found": 9, "outline_roundness": 2, "outline_leak": -8,
    "colour_log_ratio": 1.5, "inner_found": 6, "plain": 2, "cast": -0.5, "saturation_change": -1, "keypoints": 3,
}  # fmt: skip


def plain_scorers() -> Scorers:
    def plain(terms: tuple[str, ...]) -> Scorer:
        linear = np.array([[PLAIN_WEIGHTS.get(term, 0.0)] * 2 for term in terms])
        return Scorer(linear, np.zeros((len(terms), 1)), np.zeros((1, 2)), -np.inf)

    return Scorers(*map(plain, TERMS_OF.values()))


def without_floors(scorers: Scorers) -> Scorers:
    """A stage that never sees what the one before drops cannot learn to reject it, and tracking hands it just that."""
    return Scorers(*(scorer._replace(floor=-np.inf) for scorer in scorers))


def fit_scorers(harvests: Sequence[Harvest], kept: Sequence[Scorer] = ()) -> Scorers:
    """Until the network has been run, its scorer is the final one. The first three may be `kept` as they are."""
    early = kept or [_stage_scorer(harvests, number) for number in range(3)]
    final = _final_scorer(harvests, len(FINAL_TERMS))
    unused = len(TERMS_OF["network"]) - len(FINAL_TERMS)
    linear, hidden = (np.pad(part, ((0, unused), (0, 0))) for part in (final.linear, final.hidden))
    scorers = Scorers(*early, final, final._replace(linear=linear, hidden=hidden))
    scorers = scorers._replace(final=_calibrated(scorers, harvests, "final"))
    if seen := [one for one in harvests if np.isfinite(one.finals.terms[:, -1]).any()]:
        scorers = scorers._replace(network=_final_scorer(seen, len(TERMS_OF["network"])))
        scorers = scorers._replace(network=_calibrated(scorers, seen, "network"))
    return scorers


def _weight(one: Harvest) -> float:
    return REAL_WEIGHT if one.source.startswith("real") else 1


def _stage_scorer(harvests: Sequence[Harvest], number: int) -> Scorer:
    stages, errors = [one.stages[number] for one in harvests], list(ERRORS.values())[number]
    check_enough([stage for stage in stages if (stage.labels.graded(*errors) > 0.5).any()], "right poses")
    scorer = fitted_scorer(
        np.concatenate([stage.terms for stage in stages]),
        np.concatenate([stage.labels.graded(*errors) for stage in stages])[:, None],
        np.concatenate([stage.weights * _weight(one) for stage, one in zip(stages, harvests, strict=True)]),
    )
    best = []
    for terms, labels, _ in stages:
        log_odds, right = scorer.log_odds(terms)[:, RIGHT_POSE], labels.graded(*errors) > 0.5
        best += [log_odds[right & (labels.instance == n)].max() for n in np.unique(labels.instance[right])]
    return scorer._replace(floor=float(np.quantile(best, 1 - KEPT_SHARE)))


def _final_scorer(harvests: Sequence[Harvest], count: int) -> Scorer:
    finals = [one.finals for one in harvests]
    terms = np.concatenate([final.terms[:, :count] for final in finals])
    targets = np.concatenate([np.c_[f.labels.graded(*ERRORS["final"]), f.labels.instance >= 0] for f in finals])
    weights = np.concatenate([one.finals.labels.counts * _weight(one) for one in harvests])
    known = np.isfinite(terms).all(1)
    check_enough(terms[known], "final poses")
    terms, targets, weights = terms[known], targets[known], weights[known]
    scorer = _steady_scorer(terms, targets, weights)
    if count > len(FINAL_TERMS):
        columns = np.isin(NETWORK_TERMS, NETWORK_ALONE)
        alone = on_columns(fitted_scorer(terms[:, columns], targets, weights), columns)
        scorer = averaged([scorer, alone], [1 - NETWORK_ALONE_SHARE, NETWORK_ALONE_SHARE])
    return scorer._replace(floor=FINAL_FLOOR)


def _steady_scorer(terms: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Scorer:
    both = [fitted_scorer(terms, targets, weights), fitted_scorer(terms, targets, weights, units=0)]
    return averaged(both, [1 - LINEAR_SHARE, LINEAR_SHARE])


class Leaders(NamedTuple):
    """The likeliest pose of each object at each place of one scene."""

    rows: np.ndarray
    log_odds: np.ndarray
    probability: np.ndarray
    """Roughly as the decision gives it."""
    by_network: np.ndarray


def leaders(one: Harvest, scorers: Scorers, with_network: bool) -> Leaders:
    terms, labels, overlapping, model = one.finals
    log_odds = scorers.final.log_odds(terms[:, : len(FINAL_TERMS)])
    asked = np.isfinite(terms[:, -1]) & with_network
    log_odds[asked] = scorers.network.log_odds(terms[asked])
    same = overlapping & (model[:, None] == model)
    evidence = evidence_of(log_odds, same, asked) - np.log(max(one.library_size / USUAL_MODELS, 1))
    rows: list[int] = []
    for row in np.argsort(-evidence).tolist():
        rows += [row] if labels.counts[row] and not same[row, rows].any() else []
    odds = np.exp(evidence[rows].clip(max=50))
    return Leaders(np.array(rows, int), evidence[rows], odds / (1 + odds), asked[rows])


def _reported(scorers: Scorers, harvests: Sequence[Harvest], stage: str) -> tuple[np.ndarray, ...]:
    """Of those that this stage scored and a user could see: the log-odds, whether each is right, and if a mesh's."""
    values, targets, of_meshes = [], [], []
    for one in harvests:
        rows, log_odds, _, by_network = leaders(one, scorers, stage == "network")
        chosen = (log_odds > -4) & (by_network == (stage == "network"))
        values.append(log_odds[chosen])
        targets.append(one.finals.labels.instance[rows[chosen]] >= 0)
        of_meshes.append(one.finals.terms[rows[chosen]][:, _MESH_TERMS].any(1))
    return tuple(map(np.concatenate, (values, targets, of_meshes)))


def _calibrated(scorers: Scorers, harvests: Sequence[Harvest], stage: str) -> Scorer:
    """Only the best pose of a place is reported, so the line that makes those honest goes into the weights."""
    log_odds, right, _ = _reported(scorers, harvests, stage)
    check_enough(log_odds, "likely poses")
    slope, offset = logistic_line(log_odds, right)
    scorer: Scorer = getattr(scorers, stage)
    linear, output = scorer.linear.copy(), scorer.output.copy()
    linear[:, RIGHT_PLACE] *= slope
    output[:, RIGHT_PLACE] *= slope
    linear[0, RIGHT_PLACE] += offset
    return scorer._replace(linear=linear, output=output)


def for_new_objects(scorers: Scorers, held_back: Sequence[Harvest]) -> Scorers:
    """A scorer is a little too sure of objects that it was not fitted on. One offset for each takes that back.

    It is also too doubtful of a mesh in a real picture, which suits it less than a drawing of itself does. Meshes
    get the mean of the offsets in all scenes and in the real ones.
    """
    real = [one for one in held_back if one.source == OTHER_REAL_FRAMES]
    for stage in ("final", "network"):
        log_odds, right, of_meshes = _reported(scorers, held_back, stage)
        usual = logistic_offset(log_odds[~of_meshes], right[~of_meshes])
        offsets = [logistic_offset(log_odds[of_meshes], right[of_meshes])]
        if real:
            log_odds, right, of_meshes = _reported(scorers, real, stage)
            offsets.append(logistic_offset(log_odds[of_meshes], right[of_meshes]))
        scorer: Scorer = getattr(scorers, stage)
        linear = scorer.linear.copy()
        linear[0, RIGHT_PLACE] += usual
        linear[_MESH_TERMS, RIGHT_PLACE] += np.mean(offsets) - usual
        scorers = scorers._replace(**{stage: scorer._replace(linear=linear)})
    return scorers
