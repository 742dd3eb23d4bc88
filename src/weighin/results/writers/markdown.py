"""Render a result as Markdown."""

import re
from collections.abc import Iterable, Iterator

from weighin.results.records.formatting import escape_control_characters
from weighin.results.sections.layout import DisplayTable, Section
from weighin.results.writers.protocol import Renderable

# An underscore inside a word is not markup.
_MARKUP_PATTERN = re.compile(r"([\\`*\[\]<>|$&~#]|(?<!\w)_|_(?!\w))")


def render_markdown(result: Renderable) -> str:
    return "\n".join(_render_sections(result.build_sections()))


def _render_sections(sections: list[Section]) -> Iterator[str]:
    """Yield lines. Sections up to the first table follow the title without their own headings."""
    first_table_index = next((index for index, section in enumerate(sections) if section.table), 0)
    yield from (f"# {_escape_markdown(sections[0].title)}", "")
    for warning in sections[0].warnings:
        yield from (f"**Warning:** {_escape_markdown(warning)}", "")
    yield from _render_paragraph(
        sentence for section in sections[:first_table_index] for sentence in section.sentences
    )
    for index, section in enumerate(sections[first_table_index:]):
        list_items = [*section.notes, *(f"{name}: {value}" for name, value in section.settings)]
        if index and (section.sentences or section.table or list_items):
            yield from (f"## {_escape_markdown(section.title)}", "")
        caption = section.table.caption if section.table else ""
        yield from _render_paragraph([*section.sentences, caption])
        if section.table:
            yield from _render_table(section.table)
        if list_items:
            yield from (f"- {_escape_markdown(item)}" for item in list_items)
            yield ""


def _render_paragraph(sentences: Iterable[str]) -> list[str]:
    text = " ".join(filter(None, sentences))
    return [_escape_markdown(text), ""] if text else []


def _render_table(table: DisplayTable) -> Iterator[str]:
    yield _render_row(table.header_cells)
    yield "|---|" + "---:|" * len(table.columns)
    for row in table.row_order:
        yield _render_row(table.get_row_cells(row))
    yield ""


def _render_row(cells: list[str]) -> str:
    return f"| {' | '.join(map(_escape_markdown, cells))} |"


def _escape_markdown(text: str) -> str:
    return _MARKUP_PATTERN.sub(r"\\\1", escape_control_characters(text))
