"""Render a result as a LaTeX fragment for `\\input`. The tables require the booktabs package."""

import re
from collections.abc import Iterator

from weighin.core.arrays import IntArray
from weighin.results.records.formatting import escape_control_characters
from weighin.results.sections.layout import DisplayTable
from weighin.results.writers.protocol import Renderable
from weighin.results.writers.terminal import split_wide_table

_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "…": r"\ldots{}",
        '"': "''",
    }
)
_MINUS_SIGN_PATTERN = re.compile(r"(?<=[ (])-(?=\d)")
_MAX_ROWS_PER_FLOAT = 40
_MAX_UNWRAPPED_NAME_LENGTH = 24


def render_latex(result: Renderable) -> str:
    lines = [r"% Requires \usepackage{booktabs}.", ""]
    for section in result.build_sections():
        if paragraph := " ".join([*section.warnings, *section.sentences]):
            lines += [_escape_latex(paragraph), ""]
        for table in split_wide_table(section.table) if section.table else ():
            for start in range(0, len(table.row_order), _MAX_ROWS_PER_FLOAT):
                caption = "Continued." if start else table.caption or section.title
                row_indices = table.row_order[start : start + _MAX_ROWS_PER_FLOAT]
                lines += _render_table(table, row_indices, caption)
    return "\n".join(lines)


def _render_table(table: DisplayTable, row_indices: IntArray, caption: str) -> Iterator[str]:
    max_name_length = max(len(table.row_names[row]) for row in row_indices)
    name_alignment = "p{4cm}" if max_name_length > _MAX_UNWRAPPED_NAME_LENGTH else "l"
    yield r"\begin{table}[htbp]"
    yield r"\centering\footnotesize\setlength{\tabcolsep}{3pt}"
    yield rf"\caption{{{_escape_latex(caption)}}}"
    yield rf"\begin{{tabular}}{{{name_alignment}{'r' * len(table.columns)}}}"
    yield r"\toprule"
    yield _render_row(table.header_cells)
    yield r"\midrule"
    for row in row_indices:
        yield _render_row(table.get_row_cells(row))
    yield from (r"\bottomrule", r"\end{tabular}", r"\end{table}", "")


def _render_row(cells: list[str]) -> str:
    return _MINUS_SIGN_PATTERN.sub("$-$", " & ".join(map(_escape_latex, cells))) + r" \\"


def _escape_latex(text: str) -> str:
    return escape_control_characters(text).translate(_ESCAPES)
