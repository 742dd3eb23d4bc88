from dataclasses import dataclass

import numpy as np
import pandas as pd
from result_fixtures import TEXT_FORMATS, parse_table_rows, render_result

from weighin.results.plots.style import create_figure
from weighin.results.sections.layout import Column, DisplayTable, Section
from weighin.results.types.base import Result


@dataclass(frozen=True, repr=False)
class NameLengths(Result):
    names: tuple[str, ...]
    notes: tuple[str, ...] = ()

    def build_sections(self):
        column = Column("length", [str(len(name)) for name in self.names])
        table = DisplayTable(self.names, [column], np.arange(len(self.names)))
        return [Section("Lengths", table=table, is_in_summary=True)]

    def figure(self):
        return create_figure(2, use_pyplot=False)

    def to_frame(self):
        return pd.DataFrame({"name": self.names})


def test_writers_render_new_result_subclass(tmp_path):
    result = NameLengths(("one", "three"))
    for text_format in TEXT_FORMATS:
        assert parse_table_rows(render_result(result, text_format, tmp_path))["three"][0] == "5"
    assert render_result(result, ".csv", tmp_path) == "name\none\nthree\n"
    assert "<svg" in render_result(result, ".svg", tmp_path)
