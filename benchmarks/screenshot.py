"""`python -m benchmarks.screenshot` takes the README's screenshot: the page of the demo's model that breaks."""

import io
import re
import subprocess
import tempfile
import time

from PIL import Image

from cpstream.cli import demo
from tests.support.browser import Browser
from tests.support.workers import CPSTREAM, ROOT

with (
    tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    subprocess.Popen([*CPSTREAM, "demo", "--seconds", "55"], stdout=subprocess.PIPE, text=True) as process,
):
    site = re.search(r"http://\S+", process.stdout.readline())[0]
    time.sleep(45)
    browser = Browser("chromium", folder)
    try:
        browser.open(f"{site}calibrators/{demo.BREAKS}")
        time.sleep(2)  # for the graphs
        bottom = browser.evaluate("document.querySelector('#figures figure').getBoundingClientRect().bottom")
        image = Image.open(io.BytesIO(browser.screenshot(round(bottom) + 16)))
    finally:
        browser.close()
    process.communicate()
image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(ROOT / "docs/page.png", optimize=True)
