"""Poses from matches between pictures: for photos, and for the parts of a video that tracking could not join."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import cv2
import numpy as np

from viewsphere.capture.frames import ArrayFrame, Frame, at_most, evenly
from viewsphere.capture.sfm.bundle import Observations
from viewsphere.capture.sfm.consensus import consensus
from viewsphere.capture.sfm.linking import Linker
from viewsphere.capture.sfm.mapping import grow, largest_reconstruction
from viewsphere.capture.sfm.matching import Pair
from viewsphere.capture.sfm.pairing import Matcher
from viewsphere.capture.sfm.reconstruction import MAX_ERROR_PX, Reconstruction
from viewsphere.capture.sfm.regions import Regions, find_regions
from viewsphere.capture.sfm.registration import FIRM
from viewsphere.capture.sfm.shots import Album, AlbumPicture, Shot, optics_of, view_of
from viewsphere.capture.sfm.start import MIN_SHARED
from viewsphere.capture.sfm.zoom import follow_zoom
from viewsphere.compute.threads import batched_map, parallel_map
from viewsphere.geometry.camera import Camera
from viewsphere.progress import Progress

WORKING_PIXELS = 330_000
MAX_PHOTOS = 200
PARTNERS, FAR_PARTNERS, SOME_PARTNERS, MORE_PARTNERS = 5, 2, 4, 24
MAX_TURN = np.radians(70)
SETTLED_TURN = np.radians(1.5)


def map_photos(
    frames: Iterator[Frame], total: int | None, camera: Camera | None, seed: int, progress: Progress
) -> tuple[Reconstruction, dict[int, AlbumPicture]]:
    """The reconstruction and pictures of at most `MAX_PHOTOS` photos, spread over all if their number is known."""
    shots, pictures, matcher = _read_photos(frames, total, camera, progress)
    reconstruction = map_regions(Reconstruction(shots, Observations.joined([]), seed), matcher, progress)
    progress("Adjusting", 0, None)
    follow_zoom(reconstruction)
    reconstruction.polish()
    return reconstruction, pictures


def _read_photos(
    frames: Iterator[Frame], total: int | None, camera: Camera | None, progress: Progress
) -> tuple[list[Shot], dict[int, AlbumPicture], Matcher]:
    def read(frame: Frame) -> tuple[Shot, AlbumPicture, Regions]:
        rgb, size = view_of(frame), at_most(frame.size, WORKING_PIXELS)
        grey = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        picture = AlbumPicture.of(ArrayFrame(frame.index, rgb), grey)
        return Shot(frame.index, optics_of(frame, camera, size)), picture, find_regions(grey)

    wanted = set(evenly(range(total or MAX_PHOTOS), MAX_PHOTOS))
    chosen = (frame for position, frame in enumerate(islice(frames, total or MAX_PHOTOS)) if position in wanted)
    shots, album, regions = list[Shot](), Album(), {}
    progress("Finding features", 0, total and len(wanted))
    for shot, picture, found in batched_map(read, chosen):
        regions[len(shots)] = found
        album.add(len(shots), picture)
        shots.append(shot)
        progress("Finding features", len(shots), total and len(wanted))
    return shots, album.pictures, Matcher(shots, regions, progress)


def map_regions(known: Reconstruction, matcher: Matcher, progress: Progress) -> Reconstruction:
    """Add the regions of some shots to a reconstruction's tracks, and extend it. With few poses, start afresh."""
    shots, tracked = known.shots, known.seen
    pairs = matcher.pairs(np.ones((len(shots), len(shots)), bool), PARTNERS)
    progress("Posing", int(known.posed.sum()), len(shots))
    linker = Linker(matcher.xy, tracked, len(shots))
    linker.add(pairs)
    complete = partial(_complete, matcher=matcher, linker=linker, progress=progress)
    if known.posed.mean() > 0.2:
        complete(known)
        return known
    starter = Linker(matcher.xy, tracked, len(shots))
    starter.add(parallel_map(lambda pair: _rigid_part(pair, matcher.xy), _strongest(pairs)))
    return largest_reconstruction(shots, starter.unchecked(), known.seed, complete)


def _complete(reconstruction: Reconstruction, matcher: Matcher, linker: Linker, progress: Progress) -> None:
    """Pose the shots that can be posed firmly and then the rest, close the loops, and redo the poses in dispute."""
    linker.forget(reconstruction)
    grow(reconstruction, progress, linker.relink, (FIRM,))
    # Before any shot is posed loosely, it gets every chance of a firm pose.
    more = matcher.pairs(np.outer(~reconstruction.posed, reconstruction.posed), SOME_PARTNERS)
    while True:
        linker.add(more)
        grow(reconstruction, progress, linker.relink)
        if not (more := matcher.pairs(np.outer(~reconstruction.posed, reconstruction.posed), MORE_PARTNERS)):
            break
    linker.add(matcher.pairs(_loosely_tied(reconstruction), FAR_PARTNERS))
    progress("Closing loops", 0, None)
    _tighten(reconstruction, linker)
    disputed = linker.disputed(reconstruction)
    if 0 < disputed.sum() < reconstruction.posed.sum() - 2:
        reconstruction.posed[disputed] = False
        linker.forget(reconstruction)
        grow(reconstruction, progress, linker.relink)
        _tighten(reconstruction, linker)


def _loosely_tied(reconstruction: Reconstruction) -> np.ndarray:
    """Which posed shots (n_shots, n_shots) look the same way, yet share few points."""
    shots, axes = np.arange(len(reconstruction.shots)), reconstruction.state.rotations[:, 2]
    sees = reconstruction.visibility(shots)[:, reconstruction.placed].astype(np.float32)
    few = sees @ sees.T < 0.1 * np.minimum.outer(sees.sum(1), sees.sum(1))
    return few & (axes @ axes.T > np.cos(MAX_TURN))


def _tighten(reconstruction: Reconstruction, linker: Linker) -> None:
    """Where two branches of the reconstruction meet, drift makes true matches look wrong, so admit them gradually."""

    def pull(max_error_px: float) -> float:
        before = reconstruction.state.rotations[reconstruction.posed]
        linker.relink(reconstruction, max_error_px)
        reconstruction.triangulate(np.arange(len(reconstruction.placed)), max_error_px)
        reconstruction.adjust_all(3, scale_px=max_error_px / 4)
        turns = reconstruction.state.rotations[reconstruction.posed].transpose(0, 2, 1) @ before
        return np.abs(turns - np.median(turns, axis=0)).max()

    for _ in range(5):
        if pull(5 * MAX_ERROR_PX) < SETTLED_TURN:
            break
    pull(2 * MAX_ERROR_PX)


def _strongest(pairs: list[Pair]) -> list[Pair]:
    """The two best pairs of each shot."""
    uses: dict[int, int] = {}
    chosen = []
    for pair in sorted(pairs, key=lambda pair: -pair.overlap):
        if len(pair.matches) >= MIN_SHARED and min(uses.get(pair.first, 0), uses.get(pair.second, 0)) < 2:
            chosen.append(pair)
            uses |= {shot: uses.get(shot, 0) + 1 for shot in pair[:2]}
    return chosen


def _rigid_part(pair: Pair, xy: dict[int, np.ndarray]) -> Pair:
    first, second = xy[pair.first][pair.matches[:, 0]], xy[pair.second][pair.matches[:, 1]]
    fit = consensus(cv2.findFundamentalMat, first, second, cv2.USAC_FAST, MAX_ERROR_PX, 0.99, 300)
    return pair._replace(matches=pair.matches[fit[1].ravel() > 0]) if fit else pair
