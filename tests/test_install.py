"""The package installs outside the checkout, and its demo runs there."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
UV = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def run(*command):
    settings = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "PYTHONPATH"))}
    done = subprocess.run(command, capture_output=True, text=True, env=settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", source / "dist", source)  # by way of the sdist
    return next((source / "dist").glob("*.whl"))


def git_url(source):
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "Test")
    return f"useby @ git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_installed_package_runs_the_demo(package, tmp_path):
    assert UV, "This test needs uv, which `make install` provides."
    source, scripts = tmp_path / "source", tmp_path / "venv" / "bin"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    run(UV, "venv", "--python", sys.executable, scripts.parent)
    run(UV, "pip", "install", "--python", scripts / "python", package(source))
    shutil.rmtree(source)

    report = json.loads(run(scripts / "useby", "demo", "--json"))
    assert report["useby"]["wrong_answers"] == 0
    assert 0 < report["useby"]["model_calls"] < report["uncached"]["model_calls"]
    installed = Path(run(scripts / "python", "-c", "import useby; print(useby.__file__)").strip())
    assert installed.is_relative_to(tmp_path)
    assert installed.with_name("py.typed").exists()
