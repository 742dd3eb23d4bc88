import numpy as np
from support import sample_normal

from weighin.data.features import create_column_features
from weighin.data.table_builder import to_table
from weighin.models.separability import find_separable_encoding

TABLE = to_table(sample_normal(40, 700))
FEATURES = create_column_features(None, 700)


def test_source_features_are_identified_among_hundreds():
    order = np.random.default_rng(0).permutation(700)
    encoding = find_separable_encoding(
        lambda table: table.with_values(np.exp(table.values[:, order])), TABLE, FEATURES
    )
    np.testing.assert_array_equal(encoding.column_to_feature, order)


def test_mixing_of_two_features_with_the_same_first_rotation_is_detected():
    mixing_matrix = np.eye(700)
    mixing_matrix[3, 3 + 256] = 1
    encoding = find_separable_encoding(
        lambda table: table.with_values(table.values @ mixing_matrix), TABLE, FEATURES
    )
    assert encoding is None
