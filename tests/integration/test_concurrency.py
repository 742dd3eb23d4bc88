"""Concurrent calls give identical results, and restore process-wide settings."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import matplotlib
import pandas as pd
from sklearn.metrics import median_absolute_error
from support import add_noise, make_linear_network, sample_normal
from threadpoolctl import threadpool_info

import weighin as wi
from weighin.core.process_settings import limit_blas_threads

X = sample_normal(300, 3)
Y = add_noise(X @ [2, 1, 0])
THREAD_COUNT = 4


def run_concurrently(function):
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(function, range(THREAD_COUNT)))


def get_blas_thread_counts():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_concurrent_studies_match_serial_study():
    table = pd.DataFrame(X).add_prefix("x").assign(y=Y)
    expected, thread_counts = wi.study(table, "y"), get_blas_thread_counts()
    assert run_concurrently(lambda _: wi.study(table, "y")) == [expected] * THREAD_COUNT
    assert get_blas_thread_counts() == thread_counts


def test_blas_limit_persists_until_last_context_exits():
    thread_counts, first_entered, second_entered = get_blas_thread_counts(), Event(), Event()

    def hold_limit():
        with limit_blas_threads():
            first_entered.set()
            second_entered.wait()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(hold_limit)
        first_entered.wait()
        with limit_blas_threads():
            second_entered.set()
            future.result()
            assert set(get_blas_thread_counts()) == {1}
        assert get_blas_thread_counts() == thread_counts


def test_concurrent_saves_match_serial_save(tmp_path):
    report = wi.explain(make_linear_network(2, 1, 0), X, Y)

    def render_html(name):
        path = tmp_path / f"{name}.html"
        report.save(path)
        return path.read_text()

    expected, rc_params = render_html("serial"), dict(matplotlib.rcParams.copy())
    assert run_concurrently(render_html) == [expected] * THREAD_COUNT
    assert dict(matplotlib.rcParams.copy()) == rc_params


def test_concurrent_scoring_functions_restore_warning_filters():
    def run_permutation(_):
        model = make_linear_network(2, 1, 0)
        return wi.permutation(model, X, Y, scoring=median_absolute_error, n_repeats=3)

    expected, filters = run_permutation(0), list(warnings.filters)
    assert run_concurrently(run_permutation) == [expected] * THREAD_COUNT
    assert warnings.filters == filters
