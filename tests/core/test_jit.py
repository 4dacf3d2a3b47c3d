import shutil
import subprocess
import sys
from pathlib import Path

import somstream.core


def test_kernel_recompiles_when_imported_constant_changes(tmp_path):
    package = tmp_path / "somstream"
    shutil.copytree(Path(somstream.core.__file__).parent, package / "core")
    (package / "__init__.py").touch()
    (package / "middle.py").write_text("from somstream.limits import LIMIT")
    (package / "user.py").write_text(
        "from somstream.core.jit import compile_kernel\nfrom somstream.middle import LIMIT\n"
        "@compile_kernel\ndef limit(): return LIMIT\nprint(limit(), sum(limit.stats.cache_hits.values()))"
    )

    def run_with_limit(limit):
        (package / "limits.py").write_text(f"LIMIT = {limit}")
        return subprocess.check_output([sys.executable, "-Bm", "somstream.user"], cwd=tmp_path, text=True).split()

    assert [run_with_limit(limit) for limit in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
