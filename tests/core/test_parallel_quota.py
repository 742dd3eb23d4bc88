from weighin.core.parallel import count_available_cores, resolve_thread_count


def test_thread_count_respects_cpu_quota(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)  # joblib reads the container's quota
    count_available_cores.cache_clear()
    try:
        assert [resolve_thread_count(n_jobs) for n_jobs in (None, -2, 8)] == [3, 2, 8]
    finally:
        count_available_cores.cache_clear()
