"""Writes a manual page from the sources, so that it cannot differ from them.

    generate.py SOURCE_FOLDER VERSION PAGE

A page in section 1 comes from a program's opening comment and the text of its --help, which is read
from its source so that nothing has to run. One in section 3 comes from a header.
"""

import ast
import os
import re
import sys
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path

PROGRAMS = {
    "gsq-bench": ["src/tools/bench/main.c", "src/tools/bench/settings.c"],
    "gsq-info": ["src/tools/info/main.c"],
    "gsq-quantize": ["src/tools/quantize/main.c"],
    "gsq-run": ["src/tools/run/main.c"],
}
STRING = r'"(?:[^"\\]|\\.)*"'
FUNCTION = re.compile(r"^(?:GSQ_API|static inline) [^(;]*\b(gsq_\w+)\(", re.MULTILINE)
SCAFFOLDING = re.compile(
    r"^#if(?:def __cplusplus| defined\(__GNUC__\))\n.*?^#endif\n"
    r"|^#(?:include|ifndef|endif|define GRADSQUEEZE_)[^\n]*\n",
    re.MULTILINE | re.DOTALL,
)
WIDTH = 72


def escape(text: str) -> str:
    for plain, roff in ("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("`", r"\(ga"):
        text = text.replace(plain, roff)
    return re.sub(r"^\.", r"\\&.", text, flags=re.MULTILINE)


def prose(text: str) -> str:
    return escape(textwrap.fill(" ".join(text.split()), 70, break_on_hyphens=False))


def verbatim(text: str) -> str:
    return f".EX\n{escape(text)}\n.EE"


def opening_comment(source: str) -> tuple[str, str]:
    """Its text, and the rest of the source."""
    comment, rest = source.removeprefix("/*").split("*/", 1)
    return re.sub(r"^ \* ?", "", comment, flags=re.MULTILINE).strip(), rest


def paragraphs(comment: str) -> Iterator[str]:
    for part in comment.split("\n\n"):
        yield ".PP"
        yield verbatim(part) if part.startswith("  ") else prose(part)


def name_section(names: list[str], comment: str) -> Iterator[str]:
    summary = re.split(r"\.(?:\s|$)", re.sub(r"^[\w-]+: ", "", comment))[0]
    yield ".SH NAME"
    yield escape(f"{', '.join(names)} - {' '.join(summary.split())}")


def help_entries(text: str) -> Iterator[str]:
    """Takes paragraphs, and indented entries whose two columns are two spaces apart."""
    for block in re.findall(
        r"^ +\S.*(?:\n {8,}\S.*)*|^\S.*(?:\n\S.*)*", text, re.MULTILINE
    ):
        title, _, rest = block.partition(": ")
        if block.startswith(" "):
            term, _, meaning = block.strip().partition("  ")
            yield from (".TP", rf"\fB{escape(term)}\fR", prose(meaning) or r"\&")
        elif title == "Example":
            yield from (".SH EXAMPLE", verbatim(rest))
        elif title == "Exit status":
            yield from (".SH EXIT STATUS", prose(rest))
        else:
            yield from (".PP", prose(block))


def program_page(name: str, sources: list[str]) -> Iterator[str]:
    found = re.search(rf"usage\[\] =((?:\s*{STRING})+);", "".join(sources))
    if not found:
        sys.exit(f"{name} has no usage[] made of plain strings")
    text = ast.literal_eval(f"({found[1]})").removeprefix("Usage: ")
    synopsis, rest = re.split(r"\n(?! )", text, maxsplit=1)
    yield from name_section([name], opening_comment(sources[0])[0])
    yield ".SH SYNOPSIS"
    yield "\n.br\n".join(escape(line.strip()) for line in synopsis.split("\n"))
    yield ".SH DESCRIPTION"
    yield from help_entries(rest)


def declarations(code: str) -> str:
    """Without the export mark, and with prototypes folded to the page's width."""

    def fold(match: re.Match[str]) -> str:
        # Lines may break only between parameters.
        parts = [re.sub(r"\s+", "\0", part.strip()) for part in match[1].split(",")]
        folded = textwrap.fill(
            ", ".join(parts), WIDTH, subsequent_indent=" " * 8, break_long_words=False
        )
        return folded.replace("\0", " ")

    return re.sub(r"^GSQ_API ([^;]*;)", fold, code, flags=re.MULTILINE)


def header_page(name: str, header: str, source: str) -> Iterator[str]:
    comment, body = opening_comment(source)
    yield from name_section([name, *FUNCTION.findall(body)], comment)
    yield from (".SH SYNOPSIS", verbatim(f"#include <{header}>"), ".SH DESCRIPTION")
    yield from paragraphs(comment)
    # Each piece runs from one comment in the first column to the next, or to a gap after code.
    pieces = re.split(r"\n(?=/\*)|\n\n(?=\S)", SCAFFOLDING.sub("", body))
    for piece in filter(None, map(str.strip, pieces)):
        comment, code = opening_comment(piece) if piece[:2] == "/*" else ("", piece)
        if comment.startswith("----"):
            yield ".SS " + escape(comment.strip("- \n"))
            continue
        if code:
            code = verbatim(declarations(code.strip()))
            yield from (".PP", re.sub(r"\bgsq_\w+(?=\()", r"\\fB\g<0>\\fP", code))
        if comment:
            yield from (".RS 4", *paragraphs(comment), ".RE")


def header_of(page: str) -> str:
    return page.replace("-", "/") + ".h"


def see_also(top: Path, name: str) -> Iterator[str]:
    headers = sorted((top / "include/gradsqueeze").glob("*.h"))
    pages = [(program, 1) for program in PROGRAMS] + [("gradsqueeze", 3)]
    if name not in PROGRAMS:
        pages += [(f"gradsqueeze-{header.stem}", 3) for header in headers]
    yield ".SH SEE ALSO"
    yield ",\n".join(f".BR {escape(page)} ({n})" for page, n in pages if page != name)


def main(top: Path, version: str, page: Path) -> None:
    name, section = page.stem, page.suffix[1:]
    files = PROGRAMS[name] if section == "1" else ["include/" + header_of(name)]
    sources = [(top / file).read_text(encoding="utf-8") for file in files]
    changed = os.environ.get("SOURCE_DATE_EPOCH") or (top / files[-1]).stat().st_mtime
    date = time.strftime("%Y-%m-%d", time.gmtime(int(changed)))
    lines = [
        rf".\" Generated from {' and '.join(files)}.",
        f'.TH {escape(name.upper())} {section} {date} "gradsqueeze {version}"',
        ".nr HY 0",
        ".nh",
        ".ad l",
        *(
            program_page(name, sources)
            if section == "1"
            else header_page(name, header_of(name), sources[0])
        ),
        *see_also(top, name),
    ]
    # A heading or an indent starts a paragraph by itself.
    text = re.sub(r"^(\.S[HS] .*\n)\.PP\n", r"\1", "\n".join(lines), flags=re.MULTILINE)
    page.parent.mkdir(exist_ok=True)
    page.write_text(text.replace(".RS 4\n.PP\n", ".RS 4\n") + "\n", encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
