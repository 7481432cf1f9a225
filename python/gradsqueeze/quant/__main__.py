"""Quantises a Hugging Face language model into a folder that transformers and vLLM load."""

import argparse
import signal
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from .._errors import Error
from ._report import printable, say

PROGRAM = "gradsqueeze.quant"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def _at_least(lowest: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not lowest <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"must be from {lowest} to {2**31 - 1}")
        return int(text)

    return number


def _parse(words: list[str] | None) -> argparse.Namespace:
    parser = _Parser(
        f"python -m {PROGRAM}",
        description=__doc__,
        epilog="Under mpirun or torchrun, the ranks share the calibration.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's folder, or its name on Hugging Face")
    add("out", metavar="OUT_DIR", type=Path, help="a folder that is new or empty")
    add(
        "--calibrate",
        metavar="TEXT_FILE",
        type=Path,
        required=True,
        help="plain text in UTF-8, like what the model will see",
    )
    add("--bits", type=int, choices=(4, 8), default=4, help="of a weight (default: 4)")
    add(
        "--group",
        metavar="N",
        type=_at_least(0),
        help="weights that share a scale, or 0 for a whole row "
        "(default: 128, or 0 with --activations)",
    )
    add(
        "--activations",
        choices=("static", "dynamic"),
        help="with --bits 8, round the layers' inputs to 8 bits too, "
        "by a calibrated scale where one is usable, or by one for each token",
    )
    add(
        "--keep",
        metavar="GLOB",
        action="append",
        default=[],
        help="leave the layers with such names whole; may be repeated",
    )
    add(
        "--samples",
        metavar="N",
        type=_at_least(1),
        default=128,
        help="windows of the text to calibrate on (default: 128)",
    )
    add(
        "--length",
        metavar="N",
        type=_at_least(8),
        help="tokens in a window (default: 512, or the model's limit)",
    )
    wanted = parser.parse_args(words)
    if wanted.activations and wanted.bits != 8:
        parser.error("--activations needs --bits 8")
    if wanted.activations and wanted.group:
        parser.error("--activations needs one scale for each row; leave out --group")
    if wanted.group is None:
        wanted.group = 0 if wanted.activations else 128
    return wanted


def _convert(wanted: argparse.Namespace) -> None:
    if missing := [name for name in ("torch", "transformers") if not find_spec(name)]:
        raise Error(f"the command needs more packages: pip install {' '.join(missing)}")
    from . import _ranks, _text
    from ._folder import Folder

    wanted.text = _text.read(wanted.calibrate)
    ranks = _ranks.join()
    folder = Folder(wanted.out) if ranks.rank == 0 else None
    try:
        from ._convert import Conversion  # takes seconds, so mistakes are found before

        Conversion(wanted, ranks, folder).run()
    finally:
        if folder:
            folder.clean_up()
    ranks.leave()


def main(words: list[str] | None = None) -> int:
    wanted = _parse(words)
    for fatal in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(fatal) == signal.SIG_DFL:  # nohup ignores one
            signal.signal(fatal, lambda number, _: sys.exit(128 + number))
    try:
        _convert(wanted)
    except Error as error:
        say(f"{PROGRAM}: {error}")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
