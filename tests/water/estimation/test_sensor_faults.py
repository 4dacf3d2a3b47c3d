import shlex
from itertools import pairwise

import numpy as np
import pytest

from tests.water.estimation.estuary import OXYGEN, PH, generate_values, run_values
from tests.water.pipeline_harness import format_hour

NOISE = np.random.default_rng(1).normal(size=100)


@pytest.mark.parametrize(
    ("readings", "evidence"), [(0.0, "varied by 0 mg/L in 12 h"), (1 + 0.1 * NOISE, "other variables imply at least")]
)
def test_dead_sensor_is_marked_and_hypoxia_still_fires(readings, evidence):
    values = generate_values(1200)
    values[1000:1100, OXYGEN] = readings
    harness = run_values(values)
    (fired_h, _, reason), (resolved_h, _, _) = harness.get_alerts("sensor_fault", "reason")
    assert fired_h == 1011
    assert 1100 < resolved_h < 1106
    assert evidence in reason
    assert "doubtful" in reason
    assert harness.get_alerts("hypoxia") == run_values(values, estimates={"enabled": False}).get_alerts("hypoxia") != []
    fault_evidence = f"sensor_fault at {format_hour(1011)}: {reason}"
    assert harness.get_current_alerts("hypoxia", "fault_evidence") == [
        (1001, "firing", fault_evidence),
        (1124, "resolved", fault_evidence),
    ]


def test_sustained_hypoxia_that_ph_confirms_is_not_marked():
    values = generate_values(1400)
    blend = np.clip((np.arange(1400) - 1000) / 100, 0, 1)
    decrease = blend * (values[:, OXYGEN] - 1 - 0.2 * np.sin(np.arange(1400)))
    values[:, OXYGEN] -= decrease
    values[:, PH] -= 0.1 * decrease
    harness = run_values(values)
    assert harness.get_alerts("hypoxia")
    assert harness.get_alerts("sensor_fault") == []


@pytest.mark.parametrize("is_logging", [True, False])
@pytest.mark.parametrize("drift", [0, 2])
def test_step_at_sonde_exchange_suggests_a_drift_correction(drift, is_logging):
    values = generate_values(1100)
    values[600:1000, OXYGEN] -= np.linspace(0, drift, 400)
    hours = np.delete(np.arange(1100), [599, 1000] if not is_logging else [])
    windows = [{"start": format_hour(hour - 0.5), "end": format_hour(hour + 0.5)} for hour in (599, 1000)]
    alerts = run_values(values[hours], hours, maintenance=windows).get_alerts("sensor_fault", "reason")
    assert [alert[:2] for alert in alerts] == ([(1003, "firing"), (1007, "resolved")] if drift else [])
    if drift:
        arguments = shlex.split(alerts[0][2].partition("run: ")[2])
        options = dict(pairwise(arguments))
        assert (options["--start"], options["--end"]) == (format_hour(600), format_hour(999))
        assert float(options["--drift"]) == pytest.approx(drift, abs=0.5)


@pytest.mark.parametrize("gap_h", [0, 27])
def test_values_from_the_air_after_an_exchange_suggest_no_correction(gap_h):
    values = generate_values(1100)
    values[1001:1003, OXYGEN] += 5
    hours = np.delete(np.arange(1100), np.arange(1003, 1003 + gap_h))
    windows = [{"start": format_hour(999.5), "end": format_hour(1000.5)}]
    assert not run_values(values[hours], hours, maintenance=windows).get_alerts("sensor_fault")
