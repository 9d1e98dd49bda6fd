"""Compiles the core with mypyc. All else about the package is in pyproject.toml."""

import os
import runpy
import sys
import sysconfig
from pathlib import Path

from mypyc.build import mypycify
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

compiled = runpy.run_path("cpstream/_compiled.py")
CHECKSUM = compiled["checksum"]()


class BuildOrInterpret(build_ext):
    """Where the core can't be compiled, the package is installed as it is, runs interpreted, and can say why."""

    def run(self) -> None:
        self.parallel = True  # each module has a small extension of its own
        note = why_not or CHECKSUM
        try:
            if not why_not:
                super().run()
        except (CCompilerError, ExecError, PlatformError):
            has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
            note = "there was no working C compiler" if has_headers else "Python.h was missing, which python3-dev has"
        if note != CHECKSUM:
            self.warn(f"the core will run interpreted, since {note}")
            self.extensions = []
        package = Path("cpstream" if self.inplace or self.editable_mode else f"{self.build_lib}/cpstream")
        package.mkdir(parents=True, exist_ok=True)
        (package / compiled["CHECKSUM_FILE"]).write_text(note)


def compiled_extensions() -> list[Extension]:
    """The core as C. Raises `SystemExit` if mypy finds errors in it."""
    # `make check` checks the types. Here the libraries are absent, so mypy is told only to read on.
    options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", "--no-site-packages"]
    sources = [os.path.relpath(path) for path in compiled["sources"]()]
    level = os.environ.get("MYPYC_OPT_LEVEL", "1")  # 2 takes twice as long, for 5% in the core
    extensions = mypycify([*options, *sources], opt_level=level, debug_level="0", group_name="cpstream.native")
    for extension in extensions:
        extension.extra_compile_args = [
            *extension.extra_compile_args,
            "-ffp-contract=off",  # a fused multiply-add rounds once where Python rounds twice
            "-Wno-misleading-indentation",  # which in one file so large takes GCC as long as compiling it
            "-fno-plt",  # for quicker calls into Python
        ]
    return extensions


why_not = ""
extensions = [Extension("cpstream.native", [])]  # which is never built, but has `BuildOrInterpret` run
if sys.argv[1:2] in (["egg_info"], ["dist_info"], ["sdist"]):  # for which pip runs this file too
    why_not = f"setup.py was run for {sys.argv[1]}, which compiles nothing"
else:
    try:
        extensions = compiled_extensions()
    except SystemExit:
        why_not = "this version of mypy found errors in it"

setup(ext_modules=extensions, cmdclass={"build_ext": BuildOrInterpret})
