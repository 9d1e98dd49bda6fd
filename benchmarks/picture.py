"""`python -m benchmarks.picture` draws the README's picture: `replay --plot` on the demo's drifting model."""

import subprocess
import tempfile

import numpy as np

from cpstream.cli import models
from tests.support.workers import CPSTREAM, ROOT

random = np.random.default_rng(0)
losses = [dict(models.events(random, 6000, drifted))[models.DRIFTS]["loss"] for drifted in (False, True)]
with tempfile.NamedTemporaryFile() as file:
    np.savetxt(file.name, np.concatenate(losses), header="loss", comments="")
    settings = "--config", ROOT / "deploy/compose/cpstream.toml", "--calibrator", models.DRIFTS
    subprocess.run([*CPSTREAM, "replay", file.name, *settings, "--plot", ROOT / "docs/replay.png"], check=True)
