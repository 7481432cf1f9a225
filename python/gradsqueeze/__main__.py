"""python -m gradsqueeze: runs an unchanged training script with compressed gradients.

The process becomes a plain `python train.py ARGS`, so sys.argv, sys.path, __main__, tracebacks,
signals and the exit status are Python's own. _startup/sitecustomize.py enables gradsqueeze in it.
"""

import os
import sys
from pathlib import Path
from typing import NoReturn

USAGE = "usage: python -m gradsqueeze [-o OPTIONS] (SCRIPT | -m MODULE) [ARGUMENT...]"
HELP = f"""{USAGE}

Runs a Python program, and compresses the gradients of every PyTorch model that it trains with
DistributedDataParallel or FSDP2, by itself or through a framework.

  -o, --options OPTIONS   a codec such as rot2, or an options string (default: int8)

example:
  torchrun --nproc-per-node 2 -m gradsqueeze -o rot2 train.py --epochs 3"""


def refuse(reason: str) -> NoReturn:
    print(f"{USAGE}\ngradsqueeze: {reason}", file=sys.stderr)
    sys.exit(2)


def parse(words: list[str]) -> tuple[str | None, list[str]]:
    """The options, and what Python is to run. argparse would take flags that are the script's."""
    options = None
    while words and words[0].startswith("-") and words[0] != "-m":
        word, *words = words
        flag, _, value = word.partition("=")
        if word in ("-h", "--help"):
            print(HELP)
            sys.exit()
        if flag not in ("-o", "--options"):
            refuse(f"unknown flag {word!r}; those of the script go after its name")
        if options is not None:
            refuse(f"{flag} is given twice; join the options with a comma")
        if word == flag and words:
            value, *words = words
        if not value:
            refuse(f"{flag} needs options, such as rot2")
        options = value
    if words in ([], ["-m"]):
        refuse("name a script, or a module after -m")
    return options, words


def interpreter_flags() -> list[str]:
    """Those before `-m gradsqueeze`, such as the -u that torchrun adds."""
    *flags, last = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    cluster = last if last.startswith("-") else flags.pop()  # as in -um gradsqueeze
    cluster = cluster[: cluster.index("m")]
    return flags if cluster == "-" else [*flags, cluster]


def main() -> NoReturn:
    options, program = parse(sys.argv[1:])
    if sys.flags.ignore_environment or sys.flags.no_site:
        refuse(
            "Python's flags -E, -I and -S keep it from starting gradsqueeze; leave them out, "
            "or call gradsqueeze.torch.enable in the script"
        )
    startup = os.path.abspath(Path(__file__).with_name("_startup"))
    path = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
    environment = os.environ | {
        "PYTHONPATH": path,
        "GRADSQUEEZE_COMMAND_OPTIONS": options or "",
        "GRADSQUEEZE_COMMAND_PREFIX": sys.prefix,
    }
    command = [sys.executable, *interpreter_flags(), *program]
    os.execve(sys.executable, command, environment)


if __name__ == "__main__":
    main()
