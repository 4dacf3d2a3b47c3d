import pytest

from somstream.runtime.batch_pacer import BatchPacer


@pytest.mark.parametrize(
    ("rates", "expected_interval_s"),
    [([1000], 0.010), ([4000], 0.020), ([10_000], 0.050), ([50_000], 0.010), ([10_000, 0], 0.010)],
)
def test_interval_follows_message_rate(rates, expected_interval_s):
    pacer = BatchPacer(base_interval_s=0.010)
    for second, rate in enumerate(rates):
        for step in range(100):
            pacer.record_batch(rate // 100, now=second + step / 100)
    assert pacer.interval_s == pytest.approx(expected_interval_s)
