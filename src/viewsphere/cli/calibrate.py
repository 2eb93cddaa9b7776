"""`viewsphere calibrate`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from viewsphere.cli.terminal import say, working
from viewsphere.errors import InputError


def calibrate(
    *sources: Path,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    fisheye: bool = False,
    sheet: Path | None = None,
) -> None:
    """Make the marker and board to print, or a camera file from a clip of that board.

    Parameters
    ----------
    sources
        A video or photos of the printed board.
    output
        The camera file to write: .yml, .xml or .json.
    fisheye
        Fit OpenCV's fisheye model.
    sheet
        Write the scale marker and the calibration board to this PDF.
    """
    from viewsphere.drawing.sheet import write_sheet
    from viewsphere.io.camera_file import checked_camera_suffix, write_camera
    from viewsphere.io.files import check_output
    from viewsphere.learning.calibrate import calibrate

    if bool(sources) != bool(output) or not (sources or sheet):
        raise InputError(
            "First print the board: `viewsphere calibrate --sheet sheet.pdf`. "
            "Then film it: `viewsphere calibrate board.mp4 -o camera.yml`."
        )
    if sheet:
        write_sheet(sheet)
        say(f"Saved the marker and the board as {sheet}. Print them at actual size.")
    if output:
        checked_camera_suffix(output)
        check_output(output)
        with working() as progress:
            (camera, views, error_px), orientation = calibrate(sources, fisheye, progress)
        write_camera(output, camera, orientation)
        say(f"Calibrated from {views} views with an error of {error_px:.2f} px, and saved the camera as {output}.")
        say(f"{camera.width}×{camera.height} px, f {camera.fx:.1f} px, centre ({camera.cx:.1f}, {camera.cy:.1f})")
