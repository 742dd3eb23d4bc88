"""Render figures as PNG, SVG or PDF."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option
from weighin.core.process_settings import suppress_warnings
from weighin.core.validation import check_integer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RC_PARAMS = {
    "svg.fonttype": "none",  # the viewer's fonts render the text
    "svg.hashsalt": "weighin",  # makes the output deterministic
    "pdf.fonttype": 42,  # keeps the text selectable
}
_METADATA_WITHOUT_DATES = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_MAX_PIXEL_COUNT = 10**8
_MAX_SIDE_INCHES = 50
_HTML_DPI = 150
_NARROW_WIDTH_INCHES = 4.2
_MIN_UNWRAPPED_WIDTH_INCHES = 5.5
_MAX_UNWRAPPED_LABEL_LENGTH = 17
_MAX_LINE_BREAK_OFFSET = 4  # the distance from the middle of a label to a usable separator

_matplotlib_lock = threading.Lock()  # rcParams and the text layout cache are process-wide


@dataclass(frozen=True)
class FigureOptions:
    figure: str | None = None
    size: tuple[float, float] | None = None
    dpi: int = 300

    def __post_init__(self) -> None:
        check_integer("dpi", self.dpi, minimum=30, maximum=2400)
        if self.size is None:
            return
        if np.shape(self.size) != (2,) or not all(
            1 <= side <= _MAX_SIDE_INCHES for side in self.size
        ):
            raise WeighinError(
                f"{format_option('size')} must be a width and a height, each from 1 to "
                f"{_MAX_SIDE_INCHES} inches; got {self.size!r}.",
                code="invalid_figure_size",
            )
        if prod(self.size) * self.dpi**2 > _MAX_PIXEL_COUNT:
            raise WeighinError(
                f"The figure would have more than {_MAX_PIXEL_COUNT:,} pixels. Reduce "
                f"{format_option('dpi')} or {format_option('size')}.",
                code="figure_too_large",
            )


class ResponsiveSvg(NamedTuple):
    default: bytes
    narrow: bytes | None  # `None` if the default fits a narrow screen


def render_image(
    create_figure: Callable[[], Figure], image_format: str, options: FigureOptions
) -> bytes:
    with _configure_matplotlib():
        figure = create_figure()
        if options.size is not None:
            _resize_figure(figure, *options.size)
        missing_characters = set() if image_format == "svg" else _add_fallback_fonts(figure)
        content = _encode_figure(figure, image_format, options.dpi)
    if missing_characters:
        warnings.warn(
            f"No installed font has glyphs for {''.join(sorted(missing_characters)[:8])}. Install "
            "one that does, such as Noto, or save the figure as .svg.",
            stacklevel=2,
        )
    return content


def render_responsive_svg(create_figure: Callable[[], Figure]) -> ResponsiveSvg:
    with _configure_matplotlib():
        figure = create_figure()
        default_svg = _encode_figure(figure, "svg", _HTML_DPI)
        width, height = figure.get_size_inches()
        if width <= _NARROW_WIDTH_INCHES:
            return ResponsiveSvg(default_svg, None)
        _resize_figure(figure, _NARROW_WIDTH_INCHES, height * 1.1)
        return ResponsiveSvg(default_svg, _encode_figure(figure, "svg", _HTML_DPI))


@contextmanager
def _configure_matplotlib() -> Iterator[None]:
    import matplotlib

    rc_params: Any = matplotlib.rcParams  # its stubs accept only literal keys
    with _matplotlib_lock, suppress_warnings():  # Matplotlib warns once per missing glyph
        previous_params = {name: rc_params[name] for name in _RC_PARAMS}
        try:
            rc_params.update(_RC_PARAMS)
            yield
        finally:
            rc_params.update(previous_params)


def _resize_figure(figure: Figure, width: float, height: float) -> None:
    """Set the size. A narrow figure wraps long labels, to leave space for the data."""
    figure.set_size_inches(width, height)
    if width >= _MIN_UNWRAPPED_WIDTH_INCHES:
        return
    for ax in figure.axes:
        labels = [tick.get_text() for tick in ax.get_yticklabels()]
        if max(map(len, labels), default=0) > _MAX_UNWRAPPED_LABEL_LENGTH:
            wrapped_labels = [_wrap_label(label) for label in labels]
            ax.set_yticks(ax.get_yticks(), wrapped_labels, fontsize=7.5, linespacing=0.95)
        for location in ("left", "center"):
            if title := ax.get_title(location):
                ax.set_title(title, loc=location, fontsize=9, wrap=True)


def _wrap_label(label: str) -> str:
    if len(label) <= _MAX_UNWRAPPED_LABEL_LENGTH:
        return label
    middle = len(label) // 2
    separator_indices = [
        index
        for index, character in enumerate(label)
        if character in " _" and abs(index - middle) <= _MAX_LINE_BREAK_OFFSET
    ]
    break_index = min(separator_indices, key=lambda index: abs(index - middle), default=middle)
    if label[break_index - 1] == "\\":  # an escaped dollar sign must stay on one line
        break_index -= 1
    return f"{label[:break_index]}\n{label[break_index:].lstrip()}"


def _encode_figure(figure: Figure, image_format: str, dpi: int) -> bytes:
    buffer = BytesIO()
    metadata = _METADATA_WITHOUT_DATES.get(image_format)
    figure.savefig(buffer, format=image_format, dpi=dpi, metadata=metadata)
    return buffer.getvalue()


def _add_fallback_fonts(figure: Figure) -> set[str]:
    """Add installed fonts for the glyphs that the default lacks; return the unresolved ones."""
    from matplotlib.font_manager import FontProperties, findfont, fontManager
    from matplotlib.text import Text

    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    characters = set(filter(str.isprintable, "".join(text.get_text() for text in texts)))
    missing_characters = _find_missing_glyphs(characters, findfont(FontProperties()))
    fallback_families = []
    for font in fontManager.ttflist:
        if not missing_characters:
            break
        if "Last Resort" in font.name:  # has a placeholder for every character
            continue
        remaining_characters = _find_missing_glyphs(missing_characters, font.fname)
        if remaining_characters != missing_characters:
            missing_characters = remaining_characters
            fallback_families.append(font.name)
    for text in texts if fallback_families else ():
        text.set_fontfamily([*text.get_fontfamily(), *fallback_families])
    return missing_characters


def _find_missing_glyphs(characters: set[str], font_path: str) -> set[str]:
    from matplotlib.font_manager import get_font

    font = get_font(font_path)
    return {character for character in characters if not font.get_char_index(ord(character))}
