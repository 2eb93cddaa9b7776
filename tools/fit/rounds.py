"""The whole fit. What a stage sees depends on the stages before it, so the fit runs in rounds, each on new scenes."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from tools.fit.covariance import fit_covariance
from tools.fit.evidence import fit_scorers, for_new_objects, plain_scorers, without_floors
from tools.fit.harvest import Harvest, harvest
from tools.fit.inputs import check_enough
from tools.fit.objects import Thing
from tools.fit.regression import logistic_weights
from tools.fit.report import report
from tools.fit.scenes import SCENES_PER_LIBRARY, batch
from tools.fit.writing import named, scorers_json, write_weights
from viewsphere.compute.threads import parallel_map
from viewsphere.detection import pixel_comparison
from viewsphere.imaging.network import PatchNetwork
from viewsphere.methods.default import uncertainty
from viewsphere.methods.default.cues.features import BLOCKS, Standardisation
from viewsphere.methods.default.evidence import Scorers

log = logging.getLogger(__name__)

# The share of the scenes in each round, and in the report. The network runs in the last round and the report.
ROUNDS, REPORT_SHARE = (0.04, 0.12, 0.2, 0.48), 0.16
# Every this many objects, one is kept for the report. Of a recording with several objects, every this many frames.
HELD_BACK_EVERY = 5
STANDARDISING_BATCHES, STANDARDISING_PX = 12, 112


class World(NamedTuple):
    things: list[Thing]
    photos: list[Path]

    def harvest(
        self, scenes: float, seed: int, scorers: Scorers, network: PatchNetwork | None, features: Standardisation | None
    ) -> list[Harvest]:
        def of_batch(number: int) -> list[Harvest]:
            return harvest(batch(*self, np.random.default_rng([seed, number])), scorers, network, features)

        batches = int(np.ceil(scenes / SCENES_PER_LIBRARY))
        return [one for part in parallel_map(of_batch, range(batches)) for one in part]


def split(things: Sequence[Thing], photos: Sequence[Path]) -> tuple[World, World]:
    """For fitting, and held back."""
    worlds, families = (World([], []), World([], [])), [thing.family for thing in things]
    for number, thing in enumerate(things):
        if families.count(thing.family) == 1:
            worlds[number % HELD_BACK_EVERY == 2].things.append(thing)
            continue
        for is_held, world in enumerate(worlds):
            frames = [frame for frame in thing.frames if (frame.number % HELD_BACK_EVERY == 2) == is_held]
            views = [] if is_held else thing.views
            world.things.append(Thing(thing.name, thing.subjects, None, views, frames, thing.family))
    for number, photo in enumerate(photos):
        worlds[number % HELD_BACK_EVERY == 2].photos.append(photo)
    return worlds


def fit(things: Sequence[Thing], photos: Sequence[Path], scenes: int, network: PatchNetwork, out: Path) -> str:
    """Writes the weights into a folder, and gives the report."""
    world, held_back = split(things, photos)
    features, scorers, harvests = standardisation(world, network), plain_scorers(), []
    for number, share in enumerate(ROUNDS):
        is_last = number == len(ROUNDS) - 1
        latest = world.harvest(share * scenes, number, without_floors(scorers), network if is_last else None, features)
        # The first round's guess passes on other candidates than a fitted scorer does.
        harvests = latest + harvests * (number > 1)
        log.info("Round %d: fitting on %d scenes", number + 1, len(harvests))
        # The last scorers are calibrated for the very stages that chose their candidates.
        scorers = fit_scorers(harvests, scorers[:3] if is_last else ())
    covariance = fit_covariance(harvests)
    tests = held_back.harvest(REPORT_SHARE * scenes, len(ROUNDS), scorers, network, features)
    scorers = for_new_objects(scorers, tests)
    write_all(out, scorers, features, covariance, harvests)
    tables = (report(tests, scorers, covariance, with_network) for with_network in (True, False))
    return "With the network:\n\n{}\nWithout:\n\n{}".format(*tables)


def write_all(
    out: Path, scorers: Scorers, features: Standardisation, covariance: np.ndarray, harvests: Sequence[Harvest]
) -> None:
    masks = [part for one in harvests for part in one.cells]
    check_enough(masks, "masks")
    cells = np.concatenate(masks)
    prior, *of_masks = logistic_weights(cells[:, :-1], cells[:, -1])
    contents = {
        "evidence": scorers_json(scorers),
        "features": {name: values.tolist() for name, values in features._asdict().items()},
        "covariance": named(uncertainty.TERMS, covariance),
        "masks": {"prior": prior, "terms": named(pixel_comparison.TERMS, np.reshape(of_masks, (-1, 2)))},
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        write_weights(out / f"{name}.json", content)


def standardisation(world: World, network: PatchNetwork) -> Standardisation:
    """From the middles of scenes."""

    def features(number: int) -> np.ndarray:
        images = [example.observation.image for example in batch(*world, np.random.default_rng([99, number])).examples]
        middles = [image[len(image) // 4 : -len(image) // 4, len(image) // 3 : len(image)] for image in images]
        crops = [cv2.resize(middle, (STANDARDISING_PX,) * 2, interpolation=cv2.INTER_AREA) for middle in middles]
        return np.array(network.features(np.array(crops), tuple(BLOCKS.values())))

    patches = np.concatenate(parallel_map(features, range(STANDARDISING_BATCHES)), axis=1)
    return Standardisation(patches.mean((1, 2, 3)), patches.std((1, 2, 3)))
