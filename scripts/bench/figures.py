"""Measures the tables and plots of the docs, and rewrites them in place.

Parts that lack PyTorch or Horovod are skipped. A part that fails does not stop the others.
The exit status is 1 if one failed, or if one that was asked for by name was skipped.
Finished runs that measure accuracy or PyTorch training are kept in BUILD_DIR/runs, so that a
stopped part resumes. Delete that folder to measure anew.

  TORCH_PYTHON    a Python with torch, torchvision, transformers, timm, scikit-image, mpi4py,
                  pypiquant and zfpy
  LLM_PYTHON      a Python with llmcompressor
  HOROVOD_PREFIX  a conda environment with Horovod, PyTorch and MPICH

To add a part, list a function that returns Markdown in PARTS, and put the lines
<!-- figures NAME --> and <!-- end --> into a page under docs/.
"""

import argparse
import shutil
import subprocess
import sys
import traceback
from collections.abc import Callable

import frameworks
import fsdp
import heat_map
import language_model
import peers
import preloading
import pretraining
import pytorch
import quantising
import readme
import speed
import torchrun
import training
from launch import BUILD, TOP
from page import Request, Unavailable, hardware, page_with, rewrite


def scaling(request: Request) -> None:
    """The simulated tables and plot, through scripts/simulate."""
    flags = ["--quick"] if request.quick else []
    if subprocess.call([TOP / "scripts/simulate", *flags]) != 0:
        sys.exit("figures: scripts/simulate failed")


# A part that returns nothing has rewritten its own regions.
PARTS: dict[str, Callable[[Request], str | None]] = {
    "speed": speed.speed,
    "heavy": speed.heavy,
    "long-links": speed.long_links,
    "long-links-4": speed.long_links_on_four_hosts,
    "never-slower": heat_map.never_slower,
    "kernel-peers": peers.kernels,
    "collective-peers": peers.collective,
    "avx512": speed.avx512,
    "small": speed.small,
    "overlap": speed.overlap,
    "threads": speed.threads,
    "growth": speed.growth,
    "adaptive": speed.adaptive,
    "auto": speed.auto,
    "accuracy": training.accuracy,
    "wall-time": training.wall_time,
    "adamw": pretraining.codecs,
    "adamw-ranks": pretraining.rank_counts,
    "adamw-batch": pretraining.large_batch,
    "readme": readme.headline,
    "dropin-trainer": preloading.trainer,
    "dropin-gradient": preloading.gradient,
    "dropin-overhead": preloading.overhead,
    "horovod": preloading.horovod,
    "quant-tour": quantising.tour,
    "quant-peer": quantising.peer,
    "quant-models": quantising.models,
    "quant-memory": quantising.memory,
    "quant-llm": language_model.comparison,
    "scaling": scaling,
    "torch-step": pytorch.step,
    "torchrun-mpi": torchrun.against_mpi,
    "torchrun-step": torchrun.against_pytorch,
    "torchrun-bytes": torchrun.traffic,
    "report": pytorch.report,
    "resnet-1g": pytorch.resnet_at_one_gigabit,
    "resnet-10g": pytorch.resnet_at_ten_gigabit,
    "gpt": pytorch.gpt,
    "trainer": frameworks.trainer,
    "fsdp-traffic": fsdp.traffic,
    "fsdp-loss": fsdp.loss,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/figures",
        description=__doc__,
        epilog="parts:\n"
        + "\n".join(f"  {name:17}{part.__doc__}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help="what to measure (default: all)"
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="a reduced run, into a copy of docs/ under the build",
    )
    arguments = parser.parse_args()
    for name in arguments.parts:
        if name not in PARTS:
            parser.error(f"no part is called '{name}'; choose from {', '.join(PARTS)}")
    return arguments


def publish(name: str, request: Request) -> None:
    figures = PARTS[name](request)
    if figures is None:
        return
    if name != "readme":
        figures += f"\n\nMeasured by `scripts/figures {name}` on {hardware()}."
    path = page_with(request.docs, name)
    rewrite(path, name, figures)
    print(f"{figures}\n\nWritten to {path}\n", flush=True)


def main() -> int:
    arguments = parse_arguments()
    docs = TOP / "docs"
    if arguments.quick:
        docs = shutil.copytree(docs, BUILD / "quick-docs/docs", dirs_exist_ok=True)
        shutil.copy(TOP / "README.md", docs.parent)
    names = arguments.parts or list(PARTS)
    for name in names:
        if name != "scaling":
            page_with(docs, name)  # a missing region shows before anything is measured
    skipped, failed = [], []
    for name in names:
        try:
            publish(name, Request(docs, arguments.quick))
        except Unavailable as reason:
            skipped.append(f"{name}: {reason}")
            print(f"Skipping {skipped[-1]}\n", file=sys.stderr)
        except SystemExit as failure:
            failed.append(name)
            print(f"{failure}\n", file=sys.stderr)
        except Exception:  # noqa: BLE001 - hours of other parts may be waiting
            failed.append(name)
            traceback.print_exc()
    if skipped:
        print("Skipped, and left as they were:", *skipped, sep="\n  ", file=sys.stderr)
    if failed:
        print("Failed:", *failed, sep="\n  ", file=sys.stderr)
    return int(bool(failed or (skipped and arguments.parts)))


if __name__ == "__main__":
    sys.exit(main())
