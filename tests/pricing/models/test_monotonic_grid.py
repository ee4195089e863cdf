import numpy as np

from carprice.pricing.models.monotonic_grid import MonotonicGrid


def test_surface_is_the_same_alone_and_among_other_models():
    anchors = np.array([[-2, 0.4], [0, -2], [2, 2]])
    grid = MonotonicGrid(np.linspace(-2, 2, 7), np.linspace(-2, 2, 5), 1.4, anchors)
    surfaces = np.random.default_rng(0).normal(size=(len(anchors), len(grid.nodes))).astype(np.float32)

    together = grid.enforce_monotonicity(surfaces, np.arange(len(anchors)))

    assert (np.diff(together, axis=1) <= 0).all()
    for model_index, surface in enumerate(surfaces):
        alone = grid.enforce_monotonicity(surface[None], np.array([model_index]))
        np.testing.assert_array_equal(alone[:, :, 0], together[:, :, model_index])
