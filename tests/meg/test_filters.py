import numpy as np
import pytest
from scipy import signal

from somstream.meg.filters import design_filter


@pytest.mark.parametrize(("sfreq", "band_hz"), [(256, (1, 20)), (5000, (0.1, 40)), (650, (0, 100)), (128, (8, 12))])
def test_filter_design_matches_scipy(sfreq, band_hz):
    if band_hz[0]:
        butterworth = signal.butter(4, band_hz, "band", fs=sfreq, output="sos")
    else:
        butterworth = signal.butter(4, band_hz[1], "low", fs=sfreq, output="sos")
    scipy_sections = np.vstack([butterworth, np.concatenate(signal.iirnotch(50, 30, sfreq))])
    noise = np.random.default_rng(0).normal(size=5000)
    expected = signal.sosfilt(scipy_sections, noise)
    np.testing.assert_allclose(signal.sosfilt(design_filter(sfreq, band_hz, [50]), noise), expected, atol=1e-7)
