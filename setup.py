"""Compiles the slot path with mypyc; see controller/compiled.py. The rest of the build is in pyproject.toml."""

import runpy
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from mypyc.build import mypycify
from setuptools import Distribution, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

ROOT = Path(__file__).resolve().parent
compiled = SimpleNamespace(**runpy.run_path(str(ROOT / "controller/compiled.py")))
# Libraries count as untyped, so that the result does not depend on which are installed.
MYPY = "--config-file= --explicit-package-bases --follow-imports=silent --no-site-packages --ignore-missing-imports"


def compile_into(folder: Path) -> None:
    with TemporaryDirectory() as scratch, chdir(scratch):
        # mypy goes by folder names, so it needs one that is called slotwise.
        Path("slotwise").symlink_to(ROOT)
        sources = [f"slotwise/{path}" for path in compiled.SOURCES.values()]
        group = f"slotwise.controller.{folder.name}.shared"
        # The stub of the public import would draw in every other module.
        Path("empty.pyi").touch()
        options = [*MYPY.split(), "--shadow-file", "slotwise/controller/__init__.pyi", "empty.pyi"]
        shared, *modules = mypycify([*options, *sources], opt_level="2", debug_level="0", group_name=group)
        # A fused multiply-add would round otherwise than the interpreter does. A new compiler may warn of new things.
        shared.extra_compile_args += ["-ffp-contract=off", "-Wno-error"]
        builder = build_ext(Distribution({"ext_modules": [shared, *modules]}))
        builder.parallel = True
        builder.ensure_finalized()
        builder.run()
        folder.mkdir(parents=True)
        shutil.copy(builder.get_ext_fullpath(shared.name), folder)
        for module in modules:
            shutil.copy(builder.get_ext_fullpath(module.name), folder / compiled.machine_code(module.name).name)


class CompileSlotPath(build_ext):
    def run(self) -> None:
        package = ROOT / "controller" if self.editable_mode else Path(self.build_lib, "slotwise/controller").resolve()
        for old in package.glob("_compiled_*"):
            shutil.rmtree(old)
        try:
            compile_into(package / compiled.FOLDER.name)
        except (BaseError, CCompilerError, SystemExit) as error:
            self.warn(f"the slot path will be interpreted, since it could not be compiled: {error}")


class WithMachineCode(Distribution):
    def has_ext_modules(self) -> bool:
        return True

    def run_command(self, command: str) -> None:
        """Discovery takes an earlier install's machine code for a package, which is gone once it is compiled anew."""
        self.set_defaults()
        self.packages = [package for package in self.packages or () if "._compiled_" not in package]
        super().run_command(command)


setup(distclass=WithMachineCode, cmdclass={"build_ext": CompileSlotPath})
