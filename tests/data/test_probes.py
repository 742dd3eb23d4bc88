import numpy as np
import pandas as pd
from support import sample_normal

import weighin as wi


def test_probe_names_avoid_existing_columns():
    frame = pd.DataFrame({"random": [1.0, 2.0]}, index=[7, 3])
    assert list(wi.add_probes(frame, 2)) == ["random", "random_2", "random_3"]
    assert list(frame) == ["random"]


def test_probes_keep_dtype_and_are_independent_of_data_from_the_same_seed():
    with_probe = wi.add_probes(sample_normal(1000, 1).astype(np.float32))
    assert with_probe.dtype == np.float32
    assert abs(np.corrcoef(with_probe.T)[0, 1]) < 0.1
