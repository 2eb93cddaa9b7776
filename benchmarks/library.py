"""How the cost of a search grows with the number of models.

python benchmarks/library.py MODEL_FOLDER IMAGE_FOLDER
"""

from pathlib import Path

import cyclopts
from scoring import markdown_table
from suites.inside import warm_ms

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
    shots, rows = [(image, camera) for image in arrays], []
    for count in counts:
        chosen = loaded[:: max(len(loaded) // count, 1)][:count]
        rows.append((len(chosen), f"{warm_ms(chosen, shots, 'find'):.0f}"))
    print(markdown_table(("models", "ms"), rows))


if __name__ == "__main__":
    cyclopts.run(main)
