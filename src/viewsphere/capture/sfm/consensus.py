"""OpenCV's robust estimators, which fail an assertion on some degenerate points instead of finding nothing."""

from collections.abc import Callable
from typing import Any

import cv2


def consensus(estimator: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """The estimator's results, or None if it found no model."""
    try:
        results = estimator(*arguments, **options)
    except cv2.error as error:
        if "model.empty()" not in str(error):
            raise
        return None
    return None if results[0] is None or results[0] is False else results
