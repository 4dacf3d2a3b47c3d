import numpy as np
import pytest

from somstream.core.errors import ConfigError
from somstream.water.flag_schemes import parse_flag
from somstream.water.input.json_encoder import encode_readings
from tests.support.water_input import create_input_config, decode_payloads, read_texts


@pytest.mark.parametrize(
    ("scheme", "meanings_by_code"),
    [
        ("nerrs", {"<0> (CND)": "good", "<1> [SPC]": "suspect", "-3": "fail", "<-4> [SBL]": "non_detect", "3": "good"}),
        ("qartod", {"2": "good", "3.0": "suspect", "4": "fail", "9": "missing", "7": None}),
        ("seadatanet", {"6": "non_detect", "8": "good"}),
        (None, {"Rejected": "fail", "probably_bad": "suspect", "A:R": "good", "R": "fail", "UJ": "non_detect"}),
        ({"X": "fail", "E": "good"}, {"X": "fail", "E, X": "fail", "": "good", "Z": None}),
    ],
)
def test_codes_have_their_meaning(scheme, meanings_by_code):
    assert {code: parse_flag(code, scheme) for code in meanings_by_code} == meanings_by_code


def test_flags_are_equal_after_publishing():
    variables = {"chl": {"unit": "ug/L", "flag_column": "q", "flag_scheme": {"ok": 1, "hm": 3, "no": "fail"}}}
    readings, _ = read_texts("time,chl,q\n2026-07-01,1,ok\n2026-07-02,2,hm\n2026-07-03,3,no\n", variables=variables)
    (message,) = encode_readings("bay", create_input_config(variables=variables), readings, one_per_message=False)
    decoded, _ = decode_payloads(message.payload, variables=variables)
    assert readings.provider_flags[:, 0].tolist() == decoded.provider_flags[:, 0].tolist() == [0, 3, 4]


def test_unknown_code_is_reported(caplog):
    read_texts("time,chl,q\n2026-07-01,1,Z\n", variables={"chl": {"unit": "ug/L", "flag_column": "q"}})
    assert 'line 2: the code "Z" in column "q" is unknown' in caplog.text


def test_flag_column_that_is_not_configured_is_reported(caplog):
    read_texts("time,chl,F_chl\n2026-07-01,1,<-3>\n")
    assert 'the flags in column "F_chl" are not applied' in caplog.text


def test_misspelled_flag_column_is_an_error():
    with pytest.raises(ConfigError, match='flag_column: no column "qq"'):
        read_texts("time,chl,q\n2026-07-01,1,4\n", variables={"chl": {"unit": "ug/L", "flag_column": "qq"}})


def test_unknown_unit_is_refused_until_it_has_an_alias():
    text = "time,chl (gamma/L)\n2026-07-01,2\n"
    with pytest.raises(ConfigError, match=r'"gamma/L" cannot be converted.*unit_aliases'):
        read_texts(text)
    readings, _ = read_texts(text, unit_aliases={"gamma/L": "mg/L"})
    np.testing.assert_allclose(readings.values[:, 0], [2000])


def test_unit_alias_applies_to_the_configured_unit():
    text = "time,dye (gamma/L)\n2026-07-01,2\n"
    readings, _ = read_texts(text, variables={"dye": "gamma/L"}, unit_aliases={"gamma/L": "mg/L"})
    np.testing.assert_allclose(readings.values[:, 0], [2])
