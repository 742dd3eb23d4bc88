import numpy as np
from study_fixtures import make_quadratic_frame, run_permutation_study
from support import raises_code

from weighin.workflows.row_indices import map_row_index


def test_map_row_index_skips_excluded_rows():
    row_mask = np.array([True, False, True, True])
    assert [map_row_index(row, row_mask) for row in (None, 0, 2, 3)] == [None, 0, 1, 2]
    with raises_code("row_excluded", 1):
        map_row_index(1, row_mask)
    with raises_code("invalid_integer", 4):
        map_row_index(4, row_mask)


def test_attributions_keep_the_row_index_of_the_input_table():
    frame = make_quadratic_frame()
    frame.loc[:4, "y"] = np.nan
    attributions = run_permutation_study(frame, row=7, hidden=()).attributions
    assert attributions.rows == (7,)
    assert attributions.data[0][0] == frame.a[7]
