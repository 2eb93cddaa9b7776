"""How the cost of a search grows with the number of models.

python benchmarks/library.py MODEL_FOLDER IMAGE_FOLDER
"""

import time
from pathlib import Path

import cyclopts
import numpy as np
from scoring import markdown_table

import viewsphere


def main(models: Path, images: Path, counts: tuple[int, ...] = (1, 10, 100), pictures: int = 20) -> None:
    """Print the time of one warm `Recognizer.find`.

    Args:
        models: A folder of model files. Each count takes an even selection of them.
        images: A folder of pictures of one size.
        counts: Of models.
        pictures: How many of the pictures to search.
    """
    loaded = [viewsphere.load(path) for path in sorted(models.glob("*.vsm"))]
    arrays = [viewsphere.read_image(path)[0] for path in sorted(images.iterdir())[:pictures]]
    camera = viewsphere.Camera.centred(*arrays[0].shape[1::-1], focal_px=arrays[0].shape[1])
    rows = []
    for count in counts:
        recognizer = viewsphere.Recognizer(loaded[:: max(len(loaded) // count, 1)][:count])
        recognizer.find(arrays[0], camera)
        start = np.array([time.perf_counter(), time.process_time()])
        for image in arrays:
            recognizer.find(image, camera)
        milliseconds = 1000 * (np.array([time.perf_counter(), time.process_time()]) - start) / len(arrays)
        rows.append((len(recognizer.models), *(f"{value:.0f}" for value in milliseconds)))
    print(markdown_table(("models", "ms", "CPU ms"), rows))


if __name__ == "__main__":
    cyclopts.run(main)
