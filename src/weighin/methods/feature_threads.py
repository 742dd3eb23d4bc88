"""Run a per-feature computation on threads, if its arrays are large enough to gain from them."""

from collections.abc import Callable, Sequence

from weighin.core.parallel import open_thread_pool, resolve_thread_count

_MIN_THREADED_ROW_COUNT = 20_000


def map_features[R](
    function: Callable[[int], R], feature_indices: Sequence[int], row_count: int, n_jobs: int | None
) -> list[R]:
    if row_count < _MIN_THREADED_ROW_COUNT:
        return list(map(function, feature_indices))
    with open_thread_pool(resolve_thread_count(n_jobs), single_threaded_blas=True) as pool:
        return list(pool.map(function, feature_indices))
