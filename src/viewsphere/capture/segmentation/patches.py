"""The network's description of some pictures' patches, and what labels on a few of them say about the rest."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.compute.threads import parallel_map
from viewsphere.imaging.network import PATCH_PX, PatchNetwork

BLOCKS = (3, 11)
"""The early block knows where in a patch an edge lies, and the late one which thing the patch belongs to."""
TEMPERATURE = 0.07
"""Of the cosine. Patches of one material lie within about twice this of each other."""
EXAMPLES = 2500
"""Labelled patches that each patch is compared with."""
NEAREST = 3
NOVEL_SPAN = 0.3
"""How far below the most novel patches the object's reach, on the way to the background's."""
CELLS = 3
"""Across a patch, in a map of coverage."""
RIDGE = 3e-4
"""Per patch. Less lets the fit learn single pictures' mistakes by heart."""
BLANK = 120
"""The grey beyond a picture's border. Repeating the border would make streaks that look like things."""


@dataclass(frozen=True, eq=False)
class Patches:
    """Maps are float32 (n_pictures, rows, columns). Labels are such maps: 1 for the object, 0 for not, or NaN."""

    early: np.ndarray
    late: np.ndarray
    """Unit vectors (n_pictures, rows, columns, channels), from the mean of all these pictures."""
    plain: np.ndarray
    """The late ones before that. How far apart two of them are does not depend on what else is in the pictures."""
    attention: np.ndarray
    known: np.ndarray
    """The patches that lie within their pictures."""

    @staticmethod
    def of(network: PatchNetwork, images: np.ndarray, known: np.ndarray, blocks: tuple[int, int] = BLOCKS) -> "Patches":
        """RGB images and their boolean maps of known pixels have sides that are multiples of a patch's."""
        blanked = np.where(known[..., None], images, np.uint8(BLANK))
        found = parallel_map(lambda image: network.describe(image, blocks), blanked)
        tokens, attention = (np.array(part) for part in zip(*found, strict=True))
        within = shrunk(known, (known.shape[2] // PATCH_PX, known.shape[1] // PATCH_PX)) > 0.5
        return Patches(
            _standardised(tokens[:, 0], within),
            _standardised(tokens[:, 1], within),
            _unit(tokens[:, 1]),
            attention,
            within,
        )

    @property
    def size(self) -> tuple[int, int]:
        """Columns and rows."""
        return self.known.shape[2], self.known.shape[1]

    @cached_property
    def attended(self) -> np.ndarray:
        """The attention that patches like each one draw in the other pictures."""
        # A few patches draw great attention whatever they show.
        return self.spread(np.minimum(self.attention, 4), from_others=True)

    def spread(self, labels: np.ndarray, from_others: bool = False) -> np.ndarray:
        """The mean label of the patches that resemble each patch, perhaps only of those in other pictures."""
        labelled = self._examples(np.isfinite(labels), labels > 0.5)
        examples = self.late.reshape(labels.size, -1)[labelled].T / np.float32(TEMPERATURE)
        values, pictures = labels.take(labelled).astype(np.float32), labelled // labels[0].size

        def spread_to(index: int) -> np.ndarray:
            weights = np.exp(self.late[index].reshape(labels[0].size, -1) @ examples)
            counted = (pictures != index if from_others else np.ones(len(values))).astype(np.float32)
            return weights @ (counted * values) / np.maximum(weights @ counted, 1e-30)

        return np.reshape(parallel_map(spread_to, range(len(labels))), labels.shape)

    def standing_out(self, marked: np.ndarray, outside: np.ndarray) -> np.ndarray:
        """The belief that a patch is of the thing that is marked loosely, with some background, and is not outside."""
        novelty = self._novelty(marked, outside)
        return (novelty + self.spread(labels_of(marked & (novelty > 0.5), outside | (novelty < 0.2)))) / 2

    def _novelty(self, marked: np.ndarray, outside: np.ndarray) -> np.ndarray:
        """How unlike all those outside each patch is: 0.5 parts the marked ones into object and background."""
        examples = self.plain.reshape(outside.size, -1)[self._examples(outside, marked)].T
        if examples.shape[1] < NEAREST or not marked.any():
            return marked.astype(np.float32)
        nearest = parallel_map(lambda late: np.partition(late @ examples, -NEAREST)[..., -NEAREST:], self.plain)
        unlike = 1 - np.mean(nearest, axis=3)
        usual, novel = np.median(unlike[outside & self.known]), np.quantile(unlike[marked], 0.8)
        return np.clip(0.5 + (unlike - novel) / max(novel - usual, 1e-3) + NOVEL_SPAN, 0, 1)

    def _examples(self, where: np.ndarray, marked: np.ndarray) -> np.ndarray:
        """The flat indices of some of these patches, most of them in or near the marked ones."""
        chosen = np.flatnonzero(where & self.known)
        if len(chosen) <= EXAMPLES:
            return chosen
        weights = np.where(grown(marked, 4).take(chosen), 4.0, 1.0)
        return np.random.default_rng(0).choice(chosen, EXAMPLES, replace=False, p=weights / weights.sum())

    def likeness(self, chosen: np.ndarray) -> np.ndarray:
        """How like the mean of the chosen patches each patch is: about 1 for those, and 0 or less for other things."""
        along = self.late @ self.late[chosen].mean(0)
        return along / max(float(np.median(along[chosen])), 1e-6)

    def coverage(self, masks: np.ndarray) -> np.ndarray:
        """Rough masks (n_pictures, height, width) as one linear function of all their patches can repeat them.

        It cannot repeat one picture's mistake. The result has the masks' size, and is near 0 or 1 but not bounded.
        """
        count, (columns, rows) = len(masks), self.size
        cells = shrunk(masks, (CELLS * columns, CELLS * rows)).reshape(count, rows, CELLS, columns, CELLS)
        inputs, gram = self._regression
        targets = cells.swapaxes(2, 3).reshape(len(inputs), -1) * self.known.reshape(-1, 1)
        fitted = inputs @ np.linalg.solve(gram, inputs.T @ targets).astype(np.float32)
        fitted = fitted.reshape(count, rows, columns, CELLS, CELLS).swapaxes(2, 3)
        return enlarged(fitted.reshape(count, CELLS * rows, -1), masks.shape[:0:-1])

    @cached_property
    def _regression(self) -> tuple[np.ndarray, np.ndarray]:
        inputs = np.concatenate([self.early, self.late, np.ones_like(self.late[..., :1])], axis=3)
        inputs = inputs.reshape(self.known.size, -1)
        used = inputs[self.known.ravel()]
        return inputs, used.T @ used + RIDGE * len(used) * np.eye(used.shape[1], dtype=np.float32)


def shrunk(maps: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """float32 means over the cells of a coarser grid of this width and height."""
    return np.array([cv2.resize(one.astype(np.float32), size, interpolation=cv2.INTER_AREA) for one in maps])


def enlarged(maps: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return np.array([cv2.resize(one.astype(np.float32), size) for one in maps])


def grown(masks: np.ndarray, steps: int) -> np.ndarray:
    """Boolean maps, widened by so many cells, or narrowed if that is negative."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * abs(steps) + 1,) * 2)
    return np.array([(cv2.dilate if steps > 0 else cv2.erode)(mask.view(np.uint8), disc) > 0 for mask in masks])


def joined(masks: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The connected parts of boolean maps that hold seeds."""
    parts = [cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1] for mask in masks]
    return np.array([np.isin(labels, labels[own]) for labels, own in zip(parts, seeds, strict=True)]) & masks


def labels_of(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    return np.where(outside, 0, np.where(inside, 1, np.nan)).astype(np.float32)


def _standardised(tokens: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A few channels, and a few patches, are far larger than the rest."""
    tokens = _unit(tokens)
    sample = tokens[known][:: 1 + known.sum() // 4000]
    return _unit((tokens - sample.mean(0)) / (sample.std(0) + np.float32(1e-6)))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("...c,...c", vectors, vectors) + np.float32(1e-12))[..., None]
