"""Learning the default method's point features from the appearance density, and finding them in an image."""

from collections.abc import Sequence

import cv2
import numpy as np

from viewsphere.appearance.background import standard_clutter
from viewsphere.appearance.views import ViewBank, expect, radius_px
from viewsphere.clustering import cluster, normalised
from viewsphere.compute.kernels import kernel
from viewsphere.compute.threads import parallel_map
from viewsphere.geometry.chart import Chart, spheres_at
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.pose import roll_matrices, turn_towards
from viewsphere.recognition.keypoint_matches import Matches
from viewsphere.structure.descriptors import DESCRIPTOR_STEPS, DescribedFeatures, Sightings, learn_features
from viewsphere.structure.keypoints import BORDER_PX, find_keypoints

# Features are learned from pictures of these sizes, the larger only if the capture was that sharp.
PICTURE_SIZES_PX = (72, 100, 140)
PICTURES = 32
# A patch may reach a little beyond the outline, but its middle must be this far inside.
OUTLINE_GAP_PX = 4
WHITENED_SIZE = 48
# Each feature is filed under its nearest few centres, and a keypoint looks under its nearest one.
FILINGS = 4
# The log density ratio of a descriptor is (similarity - EVEN) / SLOPE. Clutter's best match is about EVEN.
EVEN, SLOPE = 0.78, 0.05
# Matches weaker than this are dropped.
MIN_WEIGHT = 0.02


def learn_described_features(bank: ViewBank, mesh: Mesh) -> DescribedFeatures:
    def sightings(job: tuple[int, int]) -> Sightings:
        view, size = job
        expectation = expect(bank, mesh, bank.rotations[view], bank.distances[view], size)
        known = np.pad(expectation.mean[..., 3], BORDER_PX)
        picture = np.pad(expectation.mean, ((BORDER_PX,), (BORDER_PX,), (0,)))
        # The surroundings are unknown, so they take the object's mean colour and add no edge.
        picture[known == 0] = cv2.mean(picture, known)
        picture[..., 3] = 255 * (cv2.distanceTransform(known, cv2.DIST_L2, 3) > OUTLINE_GAP_PX)
        keypoints = find_keypoints(picture)
        return Sightings(
            keypoints, expectation.lift(keypoints.pixels - BORDER_PX), expectation.rotation, radius_px(size)
        )

    sizes = [size for size in PICTURE_SIZES_PX if size < 1.05 * bank.size]
    views = np.unique(np.linspace(0, len(bank.crops) - 1, PICTURES).round().astype(int))
    return learn_features(parallel_map(sightings, [(view, size) for size in sizes for view in views]))


class FeatureIndex:
    """All models' features, filed by descriptor."""

    def __init__(self, densities: Sequence[DescribedFeatures]) -> None:
        columns = ("means", "covariances", "descriptors", "rotations", "radii_px")
        self._features = DescribedFeatures(*(np.concatenate([getattr(d, name) for d in densities]) for name in columns))
        self._model = np.repeat(np.arange(len(densities)), [len(density.means) for density in densities])
        rng = np.random.default_rng(0)
        background = find_keypoints(standard_clutter()).descriptors
        variances, axes = np.linalg.eigh(np.cov(background.T))
        self._centre, self._whitening = (
            background.mean(0),
            (axes / variances**0.35)[:, -WHITENED_SIZE:].astype(np.float32),
        )
        descriptors = self._whitened(self._features.descriptors / np.float32(DESCRIPTOR_STEPS))
        sample = np.r_[descriptors[:: len(descriptors) // 8000 + 1], self._whitened(background[:FILINGS])]
        self._centres, _ = cluster(sample, int(np.sqrt(FILINGS * len(descriptors))) + FILINGS, rng, steps=3)
        parts = np.array_split(descriptors, len(descriptors) // 4096 + 1)
        files = np.concatenate([_nearest_few(part @ self._centres.T) for part in parts]).ravel()
        order = np.argsort(files, kind="stable")
        self._filed, self._starts = order // FILINGS, np.searchsorted(files[order], np.arange(len(self._centres) + 1))
        self._descriptors = descriptors[self._filed]

    def _match_level(self, chart: Chart, level: int) -> tuple[np.ndarray, ...]:
        keypoints = find_keypoints(chart.level(level))
        descriptors = self._whitened(keypoints.descriptors)
        files = (descriptors @ self._centres.T).argmax(1)
        filed, similarity = _nearest_filed(descriptors, files, self._starts, self._descriptors)
        columns = keypoints.pixels, keypoints.angles, np.full(len(files), level), filed, similarity
        return tuple(column[similarity > 0] for column in columns)

    def match(self, chart: Chart, count: int) -> Matches:
        levels = parallel_map(
            lambda level: self._match_level(chart, level), range(len(chart.lens) > 1, len(chart.lens))
        )
        pixels, angles, level, filed, similarity = map(np.concatenate, zip(*levels, strict=True))
        ratios, matched = np.exp((similarity.astype(np.float64) - EVEN) / SLOPE), self._filed[filed]
        # A feature shows once, so the keypoints that resemble it compete: one that resembles many says little.
        weights = ratios / (1 + np.bincount(matched, ratios)[matched])
        best = np.argsort(-weights, kind="stable")[: min(count, np.count_nonzero(weights > MIN_WEIGHT))]
        feature, lens, features = matched[best], chart.lens[level[best]], self._features
        rolled, radii_px = roll_matrices(angles[best]) @ features.rotations[feature], features.radii_px[feature, None]
        offsets = (rolled @ features.means[feature, :, None])[:, :2, 0] * radii_px
        translations = spheres_at(pixels[best] - offsets, lens, radii_px)
        return Matches(
            self._model[feature], turn_towards(translations) @ rolled, translations, weights[best],
            features.means[feature], features.covariances[feature], pixels[best], lens,
        )  # fmt: skip

    def _whitened(self, descriptors: np.ndarray) -> np.ndarray:
        return normalised((descriptors - self._centre) @ self._whitening)


def _nearest_few(similarities: np.ndarray) -> np.ndarray:
    return np.argpartition(similarities, -FILINGS, axis=1)[:, -FILINGS:]


@kernel
def _nearest_filed(
    descriptors: np.ndarray, files: np.ndarray, starts: np.ndarray, filed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    nearest, best = np.zeros(len(files), np.int64), np.zeros(len(files), np.float32)
    for n in range(len(files)):
        for entry in range(starts[files[n]], starts[files[n] + 1]):
            similarity = np.float32(0)
            for k in range(filed.shape[1]):
                similarity += descriptors[n, k] * filed[np.uint64(entry), k]
            if similarity > best[n]:
                best[n], nearest[n] = similarity, entry
    return nearest, best
