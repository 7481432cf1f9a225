"""Builds the C library and its core with their own configure and make, and puts them into the package.

The sources are the folder above, or in a source package the release archive, which keeps the file
times that spare it Autotools. MPICC, CC, CFLAGS, NVCC and NVCCFLAGS reach configure. GSQ_LIBRARY
names a finished libgradsqueeze.so or libgradsqueeze-core.so to take instead. With MPICC=no, or on a
machine without MPI, only the core is built, which does everything but use MPI.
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

try:
    from setuptools.command.bdist_wheel import bdist_wheel
except ImportError:  # before setuptools 70.1
    from wheel.bdist_wheel import bdist_wheel  # type: ignore[no-redef]

HERE = Path(__file__).resolve().parent
ARCHIVE = "library.tar.gz"
LIBRARY, CORE = "libgradsqueeze", "libgradsqueeze-core"
IN_SOURCE_PACKAGE = (HERE / ARCHIVE).exists()
FINISHED = os.environ.get("GSQ_LIBRARY")
NEEDS = "gcc make pkg-config libhwloc-dev libxxhash-dev uthash-dev" + (
    "" if IN_SOURCE_PACKAGE else " autoconf automake libtool"
)


def version() -> str:
    source = HERE / "PKG-INFO" if IN_SOURCE_PACKAGE else HERE.parent / "configure.ac"
    pattern = r"^(?:Version: |AC_INIT\(\[gradsqueeze\], \[)([\w.]+)"
    found = source.exists() and re.search(pattern, source.read_text(), re.MULTILINE)
    if not found:
        sys.exit(f"gradsqueeze: {HERE} is neither a source package nor in a checkout")
    return found[1]


def expects_mpi() -> bool:
    if FINISHED:
        return not Path(FINISHED).name.startswith(CORE)
    named = {"MPICC", "MPI_CFLAGS", "MPI_LIBS"} & set(os.environ)
    return os.environ.get("MPICC") != "no" and bool(named or shutil.which("mpicc"))


def run(folder: Path, *command: str) -> None:
    try:
        subprocess.run(command, cwd=folder, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(
            f"gradsqueeze: cannot build the C library: {error}\n"
            f"On Debian and Ubuntu it needs: apt-get install {NEEDS}\n"
            "To use MPI it also needs libopenmpi-dev, and MPICC=no does without."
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
    if os.environ.get("MPICC") == "no":
        run(tree, *command, "--without-mpi")
    elif expects_mpi():
        run(tree, *command)
    elif subprocess.call(command, cwd=tree) != 0:
        print("gradsqueeze: trying without MPI", file=sys.stderr)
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
        # An earlier build in this checkout may have had an MPI that this one must not pack.
        self.target(LIBRARY).unlink(missing_ok=True)
        if FINISHED:
            self.take_finished(Path(FINISHED))
            return
        with configured_copy() as tree:
            without_mpi = "\nMPI_KIND = none\n" in (tree / "Makefile").read_text()
            names = [CORE] if without_mpi else [CORE, LIBRARY]
            jobs = f"-j{len(os.sched_getaffinity(0))}"
            run(tree, "make", jobs, *(f"{name}.la" for name in names))
            for name in names:
                self.take(tree / f".libs/{name}.so", name)

    def take_finished(self, library: Path) -> None:
        core = library.with_name(f"{CORE}.so")
        if expects_mpi():
            self.take(library, LIBRARY)
        self.take(core if expects_mpi() and core.exists() else library, CORE)

    def target(self, name: str) -> Path:
        return Path(self.get_ext_fullpath(f"gradsqueeze.{name}"))

    def take(self, library: Path, name: str) -> None:
        target = self.target(name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, target)


class Wheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """ctypes loads the libraries, so one wheel serves every Python."""
        return "py3", "none", super().get_tag()[2]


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
    # Where there is no MPI, an installed mpi4py breaks programs that probe it, such as Lightning.
    install_requires=["numpy", *(["mpi4py>=3.1"] if expects_mpi() else [])],
    ext_modules=[
        Extension(f"gradsqueeze.{CORE}", sources=[]),
        Extension(f"gradsqueeze.{LIBRARY}", sources=[], optional=True),
    ],
    cmdclass={"bdist_wheel": Wheel, "build_ext": BuildLibrary, "sdist": SourcePackage},
)
