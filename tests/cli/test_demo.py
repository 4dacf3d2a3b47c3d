import re

from tests.support.servers import run_somstream


def test_meg_demo_classifies_trials():
    output = run_somstream("demo", "meg", "--headless", "--seconds", 5).stdout
    assert re.search(r"lab online: .* trials", output)
