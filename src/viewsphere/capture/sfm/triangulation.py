"""Points from rays, some of which may be wrong."""

import numpy as np

from viewsphere.compute.kernels import kernel

MAX_PAIRS = 12


def triangulate(
    origins: np.ndarray, directions: np.ndarray, tolerances: np.ndarray, starts: np.ndarray, min_angle: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each run of unit rays (n, 3) that begins at one of `starts`, a point, and how many of the rays agree with it.

    Candidates are the midpoints of pairs of rays at least `min_angle` apart. A ray agrees within its tolerance (n,),
    an angle. A run with no candidate gets no votes.
    """
    points, votes = np.zeros((len(starts), 3)), np.zeros(len(starts), np.int64)
    directions = np.ascontiguousarray(directions)
    _vote(origins, directions, np.cos(tolerances), np.r_[starts, len(origins)], np.cos(min_angle), points, votes)
    return points, votes


@kernel
def _vote(
    origins: np.ndarray,
    directions: np.ndarray,
    min_cosines: np.ndarray,
    starts: np.ndarray,
    max_cosine: float,
    points: np.ndarray,
    votes: np.ndarray,
) -> None:
    candidate = np.empty(3)
    for p in range(len(points)):
        first, count, tried = starts[p], starts[p + 1] - starts[p], 0
        # In a video, the pairs furthest apart in the run have the widest baselines.
        for gap in range(count - 1, 0, -1):
            for a in range(first, first + count - gap, 1 + count // 8):
                b, cosine, along_a, along_b = a + gap, 0.0, 0.0, 0.0
                for i in range(3):
                    cosine += directions[a, i] * directions[b, i]
                    along_a += directions[a, i] * (origins[b, i] - origins[a, i])
                    along_b += directions[b, i] * (origins[b, i] - origins[a, i])
                if abs(cosine) > max_cosine:
                    continue
                s, t = (along_a - cosine * along_b) / (1 - cosine**2), (cosine * along_a - along_b) / (1 - cosine**2)
                # Rays that part may be those of a distant point under poses that are a little off.
                if s < 0 and t < 0:
                    s, t = -s, -t
                for i in range(3):
                    candidate[i] = (origins[a, i] + s * directions[a, i] + origins[b, i] + t * directions[b, i]) / 2
                agreeing, parents = 0, 0
                for n in range(first, first + count):
                    along, squared = 0.0, 0.0
                    for i in range(3):
                        along += directions[n, i] * (candidate[i] - origins[n, i])
                        squared += (candidate[i] - origins[n, i]) ** 2
                    if along > min_cosines[n] * np.sqrt(squared):
                        agreeing, parents = agreeing + 1, parents + (n == a) + (n == b)
                if parents == 2 and agreeing > votes[p]:
                    votes[p], points[p, 0], points[p, 1], points[p, 2] = (
                        agreeing,
                        candidate[0],
                        candidate[1],
                        candidate[2],
                    )
                tried += 1
            if votes[p] == count or tried >= MAX_PAIRS + count:
                break
