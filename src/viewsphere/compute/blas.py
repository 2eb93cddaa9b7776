"""Keeping BLAS from starting threads beside ours."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController


class _SerialBlas:
    """The limit is the whole process's, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limit: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._callers:
                self._limit = _blas_libraries().limit(limits=1)
                # Otherwise only this thread could change the limit again, and the last one out may be another.
                OpenBLASController.clear_controlling_thread()
            self._callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                if not self._callers:
                    self._limit.restore_original_limits()
                    OpenBLASController.clear_controlling_thread()


serial_blas = _SerialBlas()
"""`with serial_blas():` or `@serial_blas()`. Our threads call BLAS side by side, so its own would only compete."""


@cache
def _blas_libraries() -> ThreadpoolController:
    """NumPy and OpenCV each bring their own. Kernels use none: numba would load SciPy's for them."""
    import cv2  # noqa: F401

    return ThreadpoolController().select(user_api="blas")
