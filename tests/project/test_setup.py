"""Building a wheel on a machine without a compiler."""

import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[2]
BUILD = """
import runpy, sys, setuptools.command.bdist_wheel, setuptools.command.build_ext

def setup(**arguments):
    sys.platform = real_platform  # Only setup.py is to believe the pretence.
    real_setup(**arguments)

real_platform, real_setup, setuptools.setup = sys.platform, setuptools.setup, setup
sys.platform, sys.argv = sys.argv[1], ["setup.py", "-q", "bdist_wheel"]
runpy.run_path("setup.py")
"""


@pytest.mark.parametrize("platform", ["win32", "linux"])
def test_only_windows_installs_without_a_compiler(platform, tmp_path):
    for name in ("setup.py", "setup.cfg", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "spacy_listeners/native/c", tmp_path / "spacy_listeners/native/c")
    (tmp_path / "spacy_listeners/__init__.py").touch()
    command = [sys.executable, "-c", BUILD, platform]
    env = {"PATH": str(tmp_path), "CC": "gcc"}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "gcc" in result.stderr and (result.returncode == 0) == (platform == "win32")
    if platform == "win32":
        (wheel,) = tmp_path.glob("dist/*.whl")
        assert "spacy_listeners/__init__.py" in ZipFile(wheel).namelist()
