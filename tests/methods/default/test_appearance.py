from dataclasses import replace

import pytest

from viewsphere.errors import InputError


def test_a_density_whose_parts_do_not_fit_is_refused(toy_model):
    density = toy_model.densities.appearance
    with pytest.raises(InputError, match="every roll of every anchor"):
        replace(density, anchors=density.anchors[1:], coarse=density.coarse[1:], medium=density.medium[1:])


def test_anchors_that_are_no_rotations_are_refused(toy_model):
    density = toy_model.densities.appearance
    with pytest.raises(InputError, match="must be rotations"):
        replace(density, anchors=1000 * density.anchors)
