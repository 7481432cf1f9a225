"""Builds the C library and its core with their own configure and make, and puts them into the package.

The sources are the folder above, or in a source package the release archive, which keeps the file
times that spare it Autotools. MPICC, CC, CFLAGS, NVCC and NVCCFLAGS reach configure. GSQ_LIBRARY
names a finished libgradsqueeze.so to take instead. On a machine without MPI only the core is built,
which is all that gradsqueeze.quant needs.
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
LIBRARY, CORE = "libgradsqueeze", "libgradsqueeze-core"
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
    marks = ("config.log", "pyvenv.cfg", "conda-meta")
    return leftovers(folder, names) | {
        name
        for name in names
        if any(os.path.exists(Path(folder, name, mark)) for mark in marks)
    }


def configure(tree: Path) -> None:
    """A compiler may know MPI without a wrapper, so only configure can tell that there is none."""
    command = "./configure", "-q", "--disable-static", "--disable-dependency-tracking"
    if shutil.which("mpicc") or {"MPICC", "MPI_CFLAGS", "MPI_LIBS"} & set(os.environ):
        run(tree, *command)
    elif subprocess.call(command, cwd=tree) != 0:
        print("gradsqueeze: trying without MPI, for gradsqueeze.quant", file=sys.stderr)
        run(tree, *command, "--without-mpi")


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
        configure(tree)
        yield tree


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", "/") + ".so"

    def build_extensions(self) -> None:
        if finished := os.environ.get("GSQ_LIBRARY"):
            self.take(Path(finished), LIBRARY)
            core = Path(finished).with_name(f"{CORE}.so")
            self.take(core if core.exists() else Path(finished), CORE)
            return
        with configured_copy() as tree:
            without_mpi = "\nMPI_KIND = none\n" in (tree / "Makefile").read_text()
            names = [CORE] if without_mpi else [CORE, LIBRARY]
            jobs = f"-j{len(os.sched_getaffinity(0))}"
            run(tree, "make", jobs, *(f"{name}.la" for name in names))
            for name in names:
                self.take(tree / f".libs/{name}.so", name)

    def take(self, library: Path, name: str) -> None:
        target = Path(self.get_ext_fullpath(f"gradsqueeze.{name}"))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, target)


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
    ext_modules=[
        Extension(f"gradsqueeze.{CORE}", sources=[]),
        Extension(f"gradsqueeze.{LIBRARY}", sources=[], optional=True),
    ],
    cmdclass={"build_ext": BuildLibrary, "sdist": SourcePackage},
)
