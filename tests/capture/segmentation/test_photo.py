import cv2
import numpy as np
import pytest

from viewsphere.capture.segmentation import cut_out_box
from viewsphere.capture.shape import intersection_over_union
from viewsphere.errors import InputError


@pytest.mark.parametrize(("with_network", "least"), [(True, 0.85), (False, 0.6)])
def test_a_box_gives_the_object_in_it(toy_views, network, with_network, least):
    view = toy_views[3]
    left, top, width, height = cv2.boundingRect(view.mask.view(np.uint8))
    box = left - 4, top - 4, left + width + 4, top + height + 4
    mask = cut_out_box(view.image, box, network if with_network else None)
    assert intersection_over_union(mask, view.mask) > least


def test_a_box_beside_the_photo_is_refused(toy_views):
    with pytest.raises(InputError, match="covers nothing"):
        cut_out_box(toy_views[0].image, (900, 0, 950, 50), None)
