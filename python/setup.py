"""Builds the C library with its own configure and make, and puts it into the package.

The sources are the folder above, or in a source package the release archive, which keeps the file
times that spare it Autotools. MPICC, CC, CFLAGS, NVCC and NVCCFLAGS reach configure. GSQ_LIBRARY
names a finished libgradsqueeze.so to take instead.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist

HERE = Path(__file__).resolve().parent
ARCHIVE = "library.tar.gz"
IN_SOURCE_PACKAGE = (HERE / ARCHIVE).exists()
NEEDS = (
    "gcc make pkg-config libopenmpi-dev openmpi-bin libhwloc-dev libxxhash-dev uthash-dev"
) + ("" if IN_SOURCE_PACKAGE else " autoconf automake libtool")


def version() -> str:
    source = HERE / "PKG-INFO" if IN_SOURCE_PACKAGE else HERE.parent / "configure.ac"
    pattern = r"^(?:Version: |AC_INIT\(\[gradsqueeze\], \[)([\w.]+)"
    found = source.exists() and re.search(pattern, source.read_text(), re.MULTILINE)
    if not found:
        sys.exit(f"gradsqueeze: {HERE} is neither a source package nor in a checkout")
    return found[1]


def run(folder: Path, *command: str) -> None:
    try:
        subprocess.run(command, cwd=folder, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(
            f"gradsqueeze: cannot build the C library: {error}\n"
            f"On Debian and Ubuntu it needs: apt-get install {NEEDS}"
        )


def not_sources(folder: str, names: list[str]) -> set[str]:
    """What builds and virtual environments have left in a checkout."""
    leftovers = shutil.ignore_patterns(
        ".*", "*.o", "*.lo", "*.la", "*.fatbin", "config.status"
    )
    marks = ("config.log", "pyvenv.cfg")
    return leftovers(folder, names) | {
        name
        for name in names
        if any(os.path.exists(Path(folder, name, mark)) for mark in marks)
    }


@contextmanager
def configured_copy() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "library")
        if IN_SOURCE_PACKAGE:
            tree.mkdir()
            run(tree, "tar", "-xzf", str(HERE / ARCHIVE), "--strip-components=1")
        else:
            shutil.copytree(HERE.parent, tree, symlinks=True, ignore=not_sources)
        if not (tree / "configure").exists():
            run(tree, "autoreconf", "-fi")
        run(
            tree,
            "./configure",
            "-q",
            "--disable-static",
            "--disable-dependency-tracking",
        )
        yield tree


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", "/") + ".so"

    def build_extension(self, ext: Extension) -> None:
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        if finished := os.environ.get("GSQ_LIBRARY"):
            shutil.copy(finished, target)
            return
        with configured_copy() as tree:
            run(tree, "make", f"-j{len(os.sched_getaffinity(0))}", "libgradsqueeze.la")
            shutil.copy(tree / ".libs/libgradsqueeze.so", target)


class SourcePackage(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        if IN_SOURCE_PACKAGE:
            shutil.copy(HERE / ARCHIVE, base_dir)
            return
        with configured_copy() as tree:
            run(tree, "make", "-s", "dist-gzip")
            shutil.copy(tree / f"gradsqueeze-{VERSION}.tar.gz", Path(base_dir, ARCHIVE))


VERSION = version()
if not IN_SOURCE_PACKAGE:  # setuptools packs the licence that it finds beside this file
    shutil.copy(HERE.parent / "LICENSE", HERE)

setup(
    version=VERSION,
    ext_modules=[Extension("gradsqueeze.libgradsqueeze", sources=[])],
    cmdclass={"build_ext": BuildLibrary, "sdist": SourcePackage},
)
