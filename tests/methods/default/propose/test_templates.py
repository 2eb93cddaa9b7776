import numpy as np

from viewsphere.methods.default.propose.templates import clutter_windows


def test_a_template_scores_standard_deviations_on_clutter(toy_model):
    templates = toy_model.densities.appearance.templates
    scores = clutter_windows(step=3).as_floats() @ templates.filters.astype(np.float32) @ templates.coefficients[::50].T
    assert 0.75 < scores.std(0).min() <= scores.std(0).max() < 1.1
