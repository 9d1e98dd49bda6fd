"""Installed outside the checkout, as a user would, and edited, as a developer would."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from cpstream._compiled import CORE
from tests.support.servers import free_port, until
from tests.support.workers import ROOT, http_get, python

THRESHOLD = "from cpstream import Calibrator; c = Calibrator(); c.record(loss=range(1, 20)); print(c.threshold())"


def package_from(source, folder, env):
    if source != "wheel":
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        return f"git+file://{ROOT}"
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], env=env, check=True, capture_output=True)
    [wheel] = folder.glob("*.whl")
    return wheel


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.parametrize(
    ("source", "compiler", "core"),
    [("wheel", "cc", "compiled"), ("git", "cc", "compiled"), ("git", "no-such-compiler", "interpreted")],
)
def test_run_works(source, compiler, core, tmp_path, program, server_program):
    program("git")
    program("cc")
    env = os.environ | {"CC": compiler, "MYPYC_OPT_LEVEL": "0"}  # which compiles in less than half the time
    env.pop("PYTHONPATH", None)
    venv.create(tmp_path / "venv")
    install = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python", "install", "-q", "--no-compile"]
    subprocess.run([*install, package_from(source, tmp_path, env)], env=env, check=True, capture_output=True)

    def run(name, *arguments):
        command = [tmp_path / "venv/bin" / name, *arguments]
        return subprocess.run(command, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True)

    assert f"({core})" in run("cpstream", "--version").stdout
    assert run("python", "-c", THRESHOLD).stdout == "18.0\n"

    port = free_port()
    arguments = ["run", "--listen", f"127.0.0.1:{port}", "--data-dir", "data", "--embedded-port", str(free_port())]
    bare = run("cpstream", *arguments)
    warnings = int(core == "interpreted")
    assert (bare.returncode, bare.stderr.count("\n"), "[embedded]" in bare.stderr) == (1, 1 + warnings, True)
    assert bare.stderr.count("the core runs interpreted") == warnings

    command = [tmp_path / "venv/bin/cpstream", *arguments]
    with subprocess.Popen(command, cwd=tmp_path, env={"PATH": os.path.dirname(server_program)}) as worker:
        try:
            until(lambda: 'calibrator="default",method="hpd"} +Inf' in http_get(f"http://127.0.0.1:{port}/metrics")[1])
            assert f'cpstream_build_info{{core="{core}"' in http_get(f"http://127.0.0.1:{port}/metrics")[1]
        finally:
            worker.terminate()
    assert worker.returncode == 0


@pytest.mark.skipif(CORE != "compiled", reason="the core is not compiled here")
def test_an_edit_runs_at_once_and_the_stale_binary_never(tmp_path):
    shutil.copytree(ROOT / "cpstream", tmp_path / "cpstream")
    env = {"PYTHONPATH": str(tmp_path), "PYTHONSAFEPATH": "1"}
    assert "(compiled)" in python("-m", "cpstream", "--version", env=env)

    edited = tmp_path / "cpstream/core/engines.py"
    edited.write_text(edited.read_text().replace("ranks.index(n)", "max(ranks.index(n) - 1, 0)"))
    assert "(interpreted)" in python("-m", "cpstream", "--version", env=env)
    assert python("-c", THRESHOLD, env=env) == "17.0\n"
