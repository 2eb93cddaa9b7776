"""Video in and out. PyAV is imported on first use, so that a search of photos starts without it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from viewsphere.compute.threads import thread_count
from viewsphere.errors import InputError
from viewsphere.io.files import replacing
from viewsphere.io.limits import check_pixels
from viewsphere.io.media import hdr
from viewsphere.io.media.containers import container_facts
from viewsphere.io.media.exif import video_camera
from viewsphere.io.media.pixels import Orientation, Size, resample

if TYPE_CHECKING:
    import av

# Containers that hold their own frames. Playlists, which name other files and addresses, are not opened.
_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,ivf,h264,hevc,yuv4mpegpipe"}
# A whole file's packets end within a frame or two of the duration that it declares.
MISSING_END_S = 0.5
# Decoding on several threads takes a third more work. Frames this small decode about as fast as they are used, so a
# core is better left to their user. FFmpeg advises against more than 16 threads.
LIGHT_PIXELS, MAX_THREADS = 1280 * 800, 16
_FULL_RANGE = 2
# The bits a sample of the layouts that cameras record, which have a plane each for Y, Cb and Cr.
_PLANAR_BITS = {
    layout.format(sampling): bits
    for layout, bits in (("yuv{}p", 8), ("yuvj{}p", 8), ("yuv{}p10le", 10))
    for sampling in (420, 422, 444)
}
# Those of red and blue, by H.273's number for the matrix: BT.709, BT.601 (also if untagged, as in FFmpeg), BT.2020.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), **dict.fromkeys((2, 5, 6), (0.299, 0.114)), 9: (0.2627, 0.0593)}
_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
_per_thread = threading.local()


class VideoFrame:
    """A decoded frame as a `Frame`. It stays valid after the decoder has moved on."""

    def __init__(
        self, path: Path, index: int, frame: "av.VideoFrame", pixel_aspect: Fraction, equivalent_mm: float = 0
    ) -> None:
        self.path, self.index, self.time = path, index, frame.time
        self.orientation = _orientation(frame)
        self.size = self.orientation.size((max(1, round(frame.width * pixel_aspect)), frame.height))
        self.camera = video_camera(equivalent_mm, self.size) if equivalent_mm else None
        self._frame = frame
        self._hdr = frame.color_trc if frame.color_trc in (hdr.PQ, hdr.HLG) else None
        self._full_range = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
        self._bits = _PLANAR_BITS.get(frame.format.name) if frame.colorspace in _LUMA_WEIGHTS else None
        # FFmpeg's scaler changes a frame's tags while it works.
        self._lock = threading.Lock()

    def grey(self, size: Size) -> np.ndarray:
        if not self._bits:
            return cv2.cvtColor(self.rgb(size), cv2.COLOR_RGB2GRAY)
        luma = self._plane(0, self.orientation.size(size))
        if self._bits > 8:
            luma = cv2.convertScaleAbs(luma, alpha=2.0 ** (8 - self._bits))
        return self.orientation.image(cv2.LUT(luma, _grey_table(self._full_range, self._hdr)))

    def rgb(self, size: Size) -> np.ndarray:
        convert = self._converted_by_planes if self._bits else self._converted_by_ffmpeg
        rgb = convert(self.orientation.size(size))
        return self.orientation.image(hdr.tone_map(rgb, self._hdr) if self._hdr else rgb)

    def _plane(self, index: int, size: Size) -> np.ndarray:
        plane: Any = self._frame.planes[index]
        rows = np.frombuffer(plane, np.uint8 if self._bits == 8 else "<u2").reshape(plane.height, -1)
        return resample(rows[:, : plane.width], size)

    def _converted_by_planes(self, size: Size) -> np.ndarray:
        """uint8 RGB, or uint16 for HDR. This takes under a third of the time of FFmpeg's exact conversion."""
        yuv = cv2.merge([self._plane(index, size) for index in range(3)])
        to_rgb = _rgb_matrix(self._frame.colorspace, self._bits, self._full_range)
        if self._hdr:
            return cv2.transform(yuv.astype(np.uint16, copy=False), 65535 * to_rgb)
        rgb = cv2.transform(yuv, 255 * to_rgb)
        return rgb if self._bits == 8 else cv2.convertScaleAbs(rgb)

    def _converted_by_ffmpeg(self, size: Size) -> np.ndarray:
        from av.video.reformatter import Interpolation, VideoReformatter

        # Setting a scaler up costs more than running it, and each thread needs its own.
        scaler = vars(_per_thread).setdefault("scaler", VideoReformatter())
        exact = Interpolation.AREA | Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND
        # At 16 bits, FFmpeg's exact path blanks the red and green of some colours.
        layout, flags = ("rgb48le", Interpolation.AREA) if self._hdr else ("rgb24", exact)
        with self._lock:
            return scaler.reformat(self._frame, *size, layout, interpolation=flags, threads=1).to_ndarray()


class Video:
    """The frames of a video file, decoded anew on each pass. Opening it checks that it is whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._facts = container_facts(path)
        with _opened(path, self._facts.usable_bytes) as (container, stream):
            check_pixels(path, stream.codec_context.width, stream.codec_context.height)
            self.rate = stream.average_rate or stream.guessed_rate or Fraction(30)
            self._is_open_ended = self._facts.is_open_ended or not container.duration
            self._count = _count_frames(path, container, stream, self._is_open_ended)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[VideoFrame]:
        with _opened(self.path, self._facts.usable_bytes) as (container, stream):
            context = stream.codec_context
            is_light = context.width * context.height <= LIGHT_PIXELS
            context.thread_type, context.thread_count = "AUTO", min(max(thread_count() - is_light, 1), MAX_THREADS)
            pixel_aspect = checked_pixel_aspect(stream, self.path)
            index = None
            packets = (packet for packet in container.demux(stream) if not (self._is_open_ended and packet.is_corrupt))
            for index, frame in enumerate(frame for packet in packets for frame in packet.decode()):
                yield VideoFrame(self.path, index, frame, pixel_aspect, self._facts.equivalent_mm)
            if index is None:
                raise InputError(f"No frame of {self.path} can be decoded. Copy it from the camera again.")


@contextmanager
def video_writer(
    path: Path, rate: Fraction | int = 30, quality: int = 18, comment: str | None = None, quick: bool = False
) -> Iterator[Callable[..., None]]:
    """Gives `write(rgb, time=None)`, which adds a frame to an H.264 file. `quality` is x264's CRF.

    If `quick`, it encodes four times as fast, and the file is nearly twice as large.
    """
    import av

    if path.suffix.lower() not in _CONTAINERS:
        raise InputError(f"Cannot write a video named {path.name}. End its name with .mp4, .mov or .mkv.")
    with ExitStack() as stack:
        file = stack.enter_context(replacing(path))
        container = stack.enter_context(av.open(file, "w", _CONTAINERS[path.suffix.lower()]))
        container.metadata.update({"comment": comment} if comment else {})
        effort = {"preset": "ultrafast", "x264-params": "cabac=1:deblock=1"} if quick else {"preset": "veryfast"}
        # x264's output depends on its number of threads, so that is fixed.
        stream = container.add_stream("libx264", rate, {"crf": str(quality), "threads": "2", **effort})
        stream.codec_context.time_base = time_base = Fraction(1, 90000)
        stream.codec_context.colorspace = 6  # BT.601, which is what the conversion from RGB applies.
        last = None

        def write(rgb: np.ndarray, time: float | None = None) -> None:
            nonlocal last
            # H.264 halves the colour planes, so both sides must be even.
            below, beside = rgb.shape[0] % 2, rgb.shape[1] % 2
            even = cv2.copyMakeBorder(rgb, 0, below, 0, beside, cv2.BORDER_REPLICATE) if below or beside else rgb
            if last is None:
                stream.codec_context.height, stream.codec_context.width = even.shape[:2]
            following = 0 if last is None else last + max(1, round(1 / (rate * time_base)))
            last = following if time is None else max(round(time / time_base), 0 if last is None else last + 1)
            frame = av.VideoFrame.from_ndarray(np.asarray(even, np.uint8), "rgb24")
            frame.pts, frame.time_base = last, time_base
            container.mux(stream.encode(frame))

        yield write
        if last is not None:
            container.mux(stream.encode())


def video_comment(path: Path) -> str | None:
    with _opened(path) as (container, _):
        # Matroska keeps its tags in capitals.
        return {key.lower(): value for key, value in container.metadata.items()}.get("comment")


def open_container(source: Any, **settings: Any) -> Any:
    """`av.open`, for reading. Before version 19, that fails on tags that are not UTF-8 unless told otherwise."""
    import av

    lenient: Any = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    return av.open(source, "r", **settings, **lenient)


def checked_pixel_aspect(stream: Any, source: Path | str) -> Fraction:
    """A stream that was joined between key frames tells only its decoder."""
    aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or Fraction(1)
    if not 0.25 <= aspect <= 4:
        raise InputError(f"{source} claims pixels {aspect} times as wide as tall. Encode it with square ones.")
    return aspect


def packet_span_s(packet: Any) -> tuple[float, float] | None:
    """When it starts and ends, if it says."""
    if not packet.size or (start := packet.dts if packet.pts is None else packet.pts) is None:
        return None
    return start * float(packet.time_base), (start + (packet.duration or 0)) * float(packet.time_base)


@contextmanager
def _opened(path: Path, end: int | None = None) -> Iterator[tuple[Any, Any]]:
    import av

    address = f"subfile,,end,{end},,:{path.resolve()}" if end else str(path.resolve())
    try:
        container = open_container(address, container_options=_OPTIONS)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except av.FFmpegError as error:
        raise InputError(
            f"{path} is not a video or image that can be read. If it is a recording that was cut short, copy it again."
        ) from error
    with container:
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise InputError(f"{path} holds no video that can be decoded. Use H.264, HEVC, VP9 or AV1.")
        try:
            yield container, stream
        except av.FFmpegError as error:
            raise InputError(f"{path} is damaged ({error.strerror}). Copy it from the camera again.") from error


def _count_frames(path: Path, container: Any, stream: Any, is_open_ended: bool) -> int:
    """Read every packet without decoding it, which takes a hundredth of the time of decoding.

    An open-ended recording stops wherever its writer did, so a partial last packet is only left out.
    """
    count, end_s, cut = 0, 0.0, False
    for packet in container.demux():
        if packet.size and not (is_open_ended and packet.is_corrupt):
            count += packet.stream.index == stream.index and not packet.is_discard
            cut = packet.is_corrupt
            if span := packet_span_s(packet):
                end_s = max(end_s, span[1])
    declared_s = 0 if is_open_ended else (container.duration or 0) / 1e6
    if cut or not count or 0 < end_s < declared_s - MISSING_END_S:
        raise InputError(f"{path} is cut short: it ends after {count} frames. Copy it from the camera again.")
    return count


def _orientation(frame: "av.VideoFrame") -> Orientation:
    """From the display matrix, which takes a stored (x, y) to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)


@cache
def _rgb_matrix(colour_space: int, bits: int, full_range: bool) -> np.ndarray:
    """(3, 4), from a pixel's stored Y, Cb, Cr and 1 to its R, G and B between 0 and 1, as in ITU-T H.273."""
    red, blue = _LUMA_WEIGHTS[colour_space]
    green = 1 - red - blue
    to_red, to_blue, level = 2 * (1 - red), 2 * (1 - blue), 2 ** (bits - 8)
    mix = np.array([[1, 0, to_red], [1, -to_blue * blue / green, -to_red * red / green], [1, to_blue, 0]])
    mix /= 2**bits - 1 if full_range else level * np.array([219, 224, 224])
    return np.c_[mix, -level * mix @ (0 if full_range else 16, 128, 128)]


@cache
def _grey_table(full_range: bool, transfer: int | None) -> np.ndarray:
    levels = np.arange(256) if full_range else np.clip(np.round((np.arange(256) - 16) * 255 / 219), 0, 255)
    return hdr.grey_table(transfer)[levels.astype(int)] if transfer else levels.astype(np.uint8)
