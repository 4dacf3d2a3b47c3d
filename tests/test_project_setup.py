"""The declared dependencies, and the script that sets up a checkout."""

import os
import re
import runpy
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path
from unittest.mock import Mock, patch

from packaging.requirements import Requirement

REPOSITORY_ROOT = Path(__file__).parents[1]


def find_imported_packages():
    source = "\n".join(path.read_text("utf-8") for path in REPOSITORY_ROOT.glob("somstream/**/*.py"))
    statements = re.findall(r"(?m)^ *(?:from (\w+)[\w.]* import |import (\w+)[\w.]*(?: as \w+)?$)", source)
    # pydantic requires one exact version of pydantic_core.
    return set(map("".join, statements)) - sys.stdlib_module_names - {"somstream", "pydantic_core"}


def test_every_imported_package_is_declared_with_minimum_version():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    declared_packages = {
        line.partition("/")[0].partition(".")[0]
        for texts in (project["dependencies"], *project["optional-dependencies"].values())
        for requirement in map(Requirement, texts)
        if any(specifier.operator in (">=", "==") for specifier in requirement.specifier)
        for line in distribution(requirement.name).read_text("RECORD").splitlines()
    }
    imported_packages = find_imported_packages()
    assert {"numpy", "llvmlite"} <= imported_packages <= declared_packages


def test_setup_script_uses_scripts_directory_on_simulated_windows(monkeypatch):
    windows_os = Mock(spec=["name", "environ", "pathsep"], environ=dict(os.environ), pathsep=";")
    windows_os.name = "nt"
    with patch.dict(sys.modules, os=windows_os):
        main = runpy.run_path(str(REPOSITORY_ROOT / "tools/dev.py"))["main"]
    run_command = Mock()
    main.__globals__.update(run_command=run_command, install_environment=Mock())
    monkeypatch.setattr(sys, "argv", ["dev.py", "demo", "meg"])
    main()
    run_command.assert_called_with(REPOSITORY_ROOT / ".venv/Scripts/somstream", "demo", "meg")
