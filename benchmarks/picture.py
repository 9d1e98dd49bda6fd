"""`python -m benchmarks.picture` draws the README's picture: `replay --plot` on the demo's drifting model."""

import subprocess
import tempfile

import numpy as np

from cpstream.cli import demo
from tests.support.workers import CPSTREAM, ROOT

random = np.random.default_rng(0)
losses = [dict(demo.events(random, 6000, drifted))[demo.DRIFTS]["loss"] for drifted in (False, True)]
with tempfile.NamedTemporaryFile() as file:
    np.savetxt(file.name, np.concatenate(losses), header="loss", comments="")
    settings = "--config", ROOT / "deploy/compose/cpstream.toml", "--calibrator", demo.DRIFTS
    subprocess.run([*CPSTREAM, "replay", file.name, *settings, "--plot", ROOT / "docs/replay.png"], check=True)
