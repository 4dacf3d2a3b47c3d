import subprocess
import sys


def test_daemon_broker_and_traits_do_not_import_numba():
    code = """
import sys
import somstream.meg.traits, somstream.water.traits, somstream.runtime.daemon, somstream.runtime.broker.server
import somstream.runtime.worker
assert not {"numba", "numpy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
