"""Render the pictures of the README and the filming guide."""

import os
import subprocess
import tempfile
from pathlib import Path

import cv2
import cyclopts
import numpy as np
from PIL import Image

import viewsphere
from viewsphere.demo import Trial, run_demo
from viewsphere.drawing.page import write_page
from viewsphere.io.media.sources import open_media
from viewsphere.synthetic.objects import household_objects
from viewsphere.synthetic.scene import Scene
from viewsphere.synthetic.shots import VGA, distance_for, looking_from, standing

HERE = Path(__file__).parent
OBJECTS = household_objects()
TOY = OBJECTS[1]


def tile(image: np.ndarray, width: int, caption: str = "") -> np.ndarray:
    small = cv2.resize(image, (width - 4, width * 3 // 4 - 4), interpolation=cv2.INTER_AREA)
    framed = np.pad(small, ((2, 28 if caption else 2), (2, 2), (0, 0)), constant_values=255)
    cv2.putText(framed, caption, (4, len(framed) - 8), (30, 30, 30), cv2.FontFace("sans"), 15)
    return framed


def save(name: str, rows: list[list[np.ndarray]]) -> None:
    Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save(HERE / name, quality=78, optimize=True)


def shot(azimuth: float, elevation_deg: float, fill: float = 0.7, others: tuple = (), blur: float = 0) -> np.ndarray:
    place = standing(TOY)
    pose = looking_from(place.translation, distance_for(TOY, VGA, fill), azimuth, np.radians(elevation_deg))
    image = Scene([(TOY, place), *others]).render(VGA, pose).image
    return cv2.blur(image, (int(blur), 3)) if blur else image


def guide() -> None:
    laps = {"Low lap": 18, "High lap": 55}
    save(
        "laps.jpg",
        [[tile(shot(0.6 + 1.5 * n, up), 210, " " if n else lap) for n in range(4)] for lap, up in laps.items()],
    )
    crowd = tuple((OBJECTS[n], standing(OBJECTS[n], x, y, x)) for n, x, y in [(0, 0.02, 0.075), (4, 0.03, -0.07)])
    frames = {
        "Good": shot(0.9, 30),
        "Too far": shot(0.9, 30, fill=0.16),
        "Too fast": shot(0.9, 30, blur=35),
        "Not alone": shot(0.9, 30, others=crowd),
    }
    save("mistakes.jpg", [[tile(image, 210, caption) for caption, image in frames.items()]])


def demo() -> viewsphere.Model:
    """The demo's own clip and results, cropped to the object."""
    with tempfile.TemporaryDirectory() as folder:
        result = run_demo(Path(folder))
        frames = [frame.rgb(frame.size) for frame in open_media(result.clip)]
    clip = np.vstack([np.hstack([tile(frames[n], 160) for n in row]) for row in ((0, 25), (50, 80))])
    save("demo.jpg", [[clip, *(tile(close_up(result.trials[n]), 320) for n in (1, 3))]])
    return result.trials[0].detections[0].model


def close_up(trial: Trial) -> np.ndarray:
    size, middle = np.array([400, 300]), np.reshape(trial.detections[0].box, (2, 2)).mean(0)
    left, top = np.clip(middle - size / 2, 0, trial.image.shape[1::-1] - size).astype(int)
    return viewsphere.draw(trial.image, trial.detections)[top : top + size[1], left : left + size[0]]


def report(model: viewsphere.Model) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_page(Path(folder, "toy.html"), model)
        flags = ["headless", "disable-gpu", "disable-background-networking", "hide-scrollbars", "window-size=1000,1180"]
        flags += [f"user-data-dir={folder}", f"screenshot={folder}/page.png"]
        flags += ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        subprocess.run(
            ["chromium", *(f"--{flag}" for flag in flags), f"{folder}/toy.html"], check=True, capture_output=True
        )
        page = (
            Image.open(f"{folder}/page.png")
            .convert("RGB")
            .crop((0, 0, 1000, 1085))
            .resize((620, 673), Image.Resampling.LANCZOS)
        )
        page.quantize(96, Image.Quantize.FASTOCTREE).save(HERE / "report.png", optimize=True)


def main() -> None:
    """Render the pictures of the README and the filming guide."""
    guide()
    report(demo())


if __name__ == "__main__":
    cyclopts.run(main)
