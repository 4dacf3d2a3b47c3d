from itertools import combinations

import numpy as np
import pytest

from somstream.console.model.palette import THEMES, ColorScale, get_class_colors
from somstream.core.colors import interpolate_colors, to_rgb

# Viénot, Brettel and Mollon (1999), on linear RGB.
PROTANOPIA = [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]]
DEUTERANOPIA = [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]]


def to_linear_rgb(hex_colors):
    srgb = to_rgb(hex_colors) / 255
    return np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)


@pytest.mark.parametrize("vision_matrix", [np.eye(3), PROTANOPIA, DEUTERANOPIA])
@pytest.mark.parametrize(("class_count", "alert_from"), [(2, 1), (4, 2), (4, 3), (2, None), (4, None)])
def test_class_colors_are_distinct_with_color_blindness(vision_matrix, class_count, alert_from):
    linear_colors = to_linear_rgb(get_class_colors(class_count, alert_from))
    perceived_colors = (linear_colors @ np.transpose(vision_matrix)).clip(0, 1) ** (1 / 2.2)
    assert min(np.linalg.norm(first - second) for first, second in combinations(perceived_colors, 2)) > 0.15


@pytest.mark.parametrize("theme", THEMES.values())
def test_text_colors_meet_wcag_contrast_ratio(theme):
    text_colors = [theme.text, theme.muted, theme.accent, theme.good, theme.warning, theme.danger]
    background, *luminances = to_linear_rgb([theme.card, *text_colors]) @ (0.2126, 0.7152, 0.0722) + 0.05
    assert min(max(luminance / background, background / luminance) for luminance in luminances) >= 4.5


def test_class_scale_has_equal_segments():
    color_scale = ColorScale.from_classes([5, 20, 60], get_class_colors(4, 2), 2, "ug/L")
    positions = color_scale.normalize_values(np.array([0, 5, 10, 20, 60, 1e9]))
    np.testing.assert_allclose(positions, [0, 0.25, 0.375, 0.5, 0.75, 1])


def test_class_scale_has_class_color_at_segment_center():
    class_colors = get_class_colors(4, 2)
    color_scale = ColorScale.from_classes([5, 20, 60], class_colors, 2, "ug/L")
    np.testing.assert_allclose(interpolate_colors(color_scale.stops, np.array([1, 3, 5, 7]) / 8), to_rgb(class_colors))
