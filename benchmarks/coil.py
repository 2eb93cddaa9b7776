"""The papers' methods on COIL-100's photographs: learn eight objects from 36 turntable views, and name the 36 between.

python benchmarks/coil.py FOLDER --method wavelet --sizes 128 256 512
python benchmarks/coil.py FOLDER --method relational --sets 1,31,46,54,67,79,84,96
"""

import sys
import time
from pathlib import Path
from typing import Literal

import cv2
import cyclopts
import numpy as np
from scoring import markdown_table, percent

import viewsphere

LEARNED_DEG, TESTED_DEG = range(0, 360, 10), range(5, 360, 10)
# No design was chosen on these objects. The wavelet method's were drawn at random. The relational method's first
# set has straight edges, and its second only a few: toys, hooks and a sandwich.
SETS = {
    "wavelet": ("11,17,30,37,48,59,74,87", "9,19,42,43,75,78,88,98", "7,10,20,34,53,60,90,95"),
    "relational": ("9,12,22,55,60,80,90,98", "19,36,37,40,53,64,85,100"),
}


def main(
    folder: Path,
    *,
    method: Literal["wavelet", "relational"] = "wavelet",
    sets: tuple[str, ...] = (),
    sizes: tuple[int, ...] = (128,),
    every: int = 1,
) -> None:
    """Print how many pictures are named correctly. Those of an object that is refused count as failures.

    Args:
        folder: Holds COIL-100's pictures, from obj1__0.png to obj100__355.png.
        method: The paper's method to learn and search with.
        sets: Each lists the numbers of objects that are loaded together, with commas between them.
        sizes: In pixels. The pictures have 128, and are enlarged for learning and for testing.
        every: Test only one view in this many, starting at another for each object.
    """
    rows = [
        (objects, size, *run(folder, method, [int(number) for number in objects.split(",")], size, every))
        for objects in sets or SETS[method]
        for size in sizes
    ]
    heading = "objects", "size, px", "refused", "tests", "named", "with p >= 0.5", "CPU ms a picture"
    print(markdown_table(heading, rows))


def run(folder: Path, method: str, numbers: list[int], size: int, every: int) -> tuple[int, int, float, float, int]:
    """The papers always name an object, so `named` counts the first detection, however improbable it is."""

    def picture(number: int, angle_deg: int) -> np.ndarray:
        image = viewsphere.read_image(folder / f"obj{number}__{angle_deg}.png")[0]
        return cv2.resize(image, (size, size), interpolation=cv2.INTER_CUBIC)

    models = []
    for number in numbers:
        pictures = [picture(number, angle) for angle in LEARNED_DEG]
        try:
            models.append(viewsphere.learn(pictures, name=str(number), method=method, turntable=True))
        except viewsphere.CaptureError as error:
            print(f"Object {number} is refused at {size} px. {error}", file=sys.stderr)
    tests = [(number, angle) for n, number in enumerate(numbers) for angle in TESTED_DEG[n % every :: every]]
    if not models:
        return len(numbers), len(tests), 0.0, 0.0, 0
    recognizer, named, likely, spent_s = viewsphere.Recognizer(models), [], [], 0.0
    recognizer.find(picture(*tests[0]))  # The first search prepares its tables.
    for number, angle in tests:
        image, start = picture(number, angle), time.process_time()
        detections = recognizer.find(image, min_probability=0)
        spent_s += time.process_time() - start
        name, probability = (detections[0].object, detections[0].probability) if detections else ("nothing", 0.0)
        named.append(name == str(number))
        likely.append(named[-1] and probability >= 0.5)
        if not likely[-1]:
            print(f"Object {number} at {angle} deg, {size} px: {name}, p = {probability:.2f}", file=sys.stderr)
    return len(numbers) - len(models), len(tests), percent(named), percent(likely), round(1000 * spent_s / len(tests))


if __name__ == "__main__":
    cyclopts.App(default_command=main, default_parameter=cyclopts.Parameter(consume_multiple=True, negative=()))()
