"""The copies of cpstream that a run measures: this checkout, and the baseline that `--against` names.

A build is only ever run in processes of its own, and is driven by its commands, settings, Redis keys and `Client`. So
a baseline may be laid out quite differently from this checkout.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import click
from platformdirs import user_cache_path

from tests.support.workers import ROOT


class Build(NamedTuple):
    root: Path
    interpreter: Path

    @property
    def python(self):
        """The command for a Python that imports this build's cpstream, wherever it is started."""
        return ["env", f"PYTHONPATH={self.root}", str(self.interpreter), "-P"]

    @property
    def cpstream(self):
        return [*self.python, "-m", "cpstream"]

    def version(self):
        """This also says whether the core is compiled."""
        return subprocess.check_output([*self.cpstream, "--version"], text=True).strip()


HERE = Build(ROOT, Path(sys.executable))


def find(name):
    """The build in a checkout that is already installed, or else that of a commit of this repository."""
    folder = Path(name).resolve()
    if not (folder / "pyproject.toml").exists():
        return _of_commit(name)
    build = _in_checkout(folder)
    if not build.interpreter.exists():
        raise click.UsageError(f"{name} has no .venv: run `make install` there")
    return build


def _in_checkout(folder):
    return Build(folder, folder / ".venv/bin/python")


def _of_commit(name):
    """It is cloned and compiled the first time, and kept in the user's cache."""
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"]
    commit = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    if not commit:
        raise click.UsageError(f"{name!r} is neither a checkout of cpstream nor a commit of this one")

    folder = user_cache_path("cpstream-benchmarks") / commit
    finished = folder / ".venv/.installed"
    if not finished.exists():
        click.echo(f"Installing {name} in {folder}, which takes up to three minutes.", err=True)
        shutil.rmtree(folder, ignore_errors=True)
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, folder], check=True)
        subprocess.run(["git", "checkout", "--quiet", "--detach", commit], cwd=folder, check=True)
        subprocess.run([sys.executable, "-m", "venv", folder / ".venv"], check=True)
        pip = [folder / ".venv/bin/pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run(["env", "-u", "MYPYC_OPT_LEVEL", *pip, "-e", ".[web]"], cwd=folder, check=True)
        finished.touch()
    return _in_checkout(folder)
