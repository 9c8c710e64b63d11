"""Has make build the extension and the plugins. pyproject.toml describes the rest."""

import os
import re
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

WORK = Path(os.environ.get("BUILD", "build"), "setuptools")
VERSION, = re.findall(r"^VERSION := (.+)$", Path("Makefile").read_text(), re.MULTILINE)


class BuildWithMake(build_ext):  # type: ignore[misc]
    def build_extension(self, extension: Extension) -> None:
        package = Path(self.get_ext_fullpath(extension.name)).parent
        subprocess.run(["make", f"-j{len(os.sched_getaffinity(0))}", "wheel-binaries",
                        f"PYTHON={sys.executable}", f"WHEEL_PACKAGE={package}"], check=True)


WORK.mkdir(parents=True, exist_ok=True)
setup(version=VERSION,
      ext_modules=[Extension("shunt._core", sources=[], py_limited_api=True)],
      cmdclass={"build_ext": BuildWithMake},
      options={"build": {"build_base": str(WORK)}, "egg_info": {"egg_base": str(WORK)},
               "bdist_wheel": {"py_limited_api": "cp311"}})
