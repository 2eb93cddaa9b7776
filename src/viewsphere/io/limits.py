"""The largest inputs that are read. Each is checked before the work starts, and stated in docs/inputs.md."""

from pathlib import Path

from viewsphere.errors import InputError

# The largest phone sensors have 200 megapixels.
MAX_PIXELS = 250_000_000
# An hour at 30 frames a second. Only learning is limited: a search keeps nothing between frames.
MAX_LEARNING_FRAMES = 108_000
# A typical model unpacks to a few megabytes.
MAX_MODEL_BYTES = 256_000_000
MAX_MODEL_ARRAYS = 10_000
# A camera file is a page long; OpenCV's calibration sample adds the corners that it saw.
MAX_CAMERA_FILE_BYTES = 16_000_000
# A model keeps the whole mesh, and these fill 100 MB of it. As text they take about 400 MB.
MAX_MESH_FACES = 4_000_000
MAX_MESH_BYTES = 1_000_000_000
# Cutting a polygon into triangles takes the square of its corners in time.
MAX_POLYGON_CORNERS = 10_000


def check_pixels(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{path} is {width}×{height} pixels, over the limit of {MAX_PIXELS // 10**6} megapixels. Reduce it first."
        )
