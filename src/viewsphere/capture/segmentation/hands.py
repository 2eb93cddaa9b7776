"""A hand that holds or turns the object."""

import logging

import cv2
import numpy as np

from viewsphere.capture.segmentation.look import Look
from viewsphere.capture.segmentation.patches import grown, joined, labels_of

_log = logging.getLogger(__name__)

SKIN = (133, 77), (173, 127)
"""The usual bounds of skin's Cr and Cb. Wood and cardboard lie within them too."""
SHARES = 0.06, 0.7
"""Of the believed patches. With less there is no hand, and with more it is the object that has this colour."""
MIN_REACHING = 0.7
"""The share of crops out of which the arm must run."""
MIN_LIKENESS = 0.4


def hand_patches(look: Look, belief: np.ndarray) -> np.ndarray:
    """Those of skin's colour that the network takes for part of the object, if their like run out of the crops."""
    patches, believed = look.patches, (belief > 0.5) & look.patches.known
    chroma = np.array([cv2.cvtColor(one.astype(np.uint8), cv2.COLOR_RGB2YCrCb)[..., 1:] for one in look.colours])
    skin = ((SKIN[0] <= chroma) & (chroma <= SKIN[1])).all(3)
    # The patches on the outline may have the colour of a wooden table.
    core = grown(believed, -1)
    kind = patches.spread(labels_of(core & skin, core & ~skin), from_others=True) > 0.6 if core.any() else core
    seeds = kind & core & skin
    if not SHARES[0] * core.sum() < seeds.sum() < SHARES[1] * core.sum():
        return np.zeros_like(believed)
    own = patches.likeness(seeds) - np.maximum(patches.likeness(core & ~seeds), 0) / 2
    arms = joined(((own > MIN_LIKENESS) & skin & patches.known) | seeds, seeds)
    border = grown(np.pad(~patches.known, ((0, 0), (1, 1), (1, 1)), constant_values=True), 1)[:, 1:-1, 1:-1]
    reaching = (arms & border).any((1, 2)).mean()
    _log.debug(
        "%.0f%% of the object is like skin, and runs out of %.0f%% of the crops",
        100 * seeds.sum() / core.sum(),
        100 * reaching,
    )
    return (arms | (kind & believed & grown(arms, 2))) & (reaching > MIN_REACHING)
