import os
import subprocess
import sys

SCRIPT = """
import numpy as np
from weighin.backends.deduplication import compute_level_codes
print(compute_level_codes(np.array([[5.0, 7, 5]])))
"""


def test_corrupt_kernel_cache_is_rebuilt(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}

    def is_compiled_on_run():
        command = [sys.executable, "-c", SCRIPT]
        process = subprocess.run(
            command, env=environment, capture_output=True, text=True, check=True
        )
        assert process.stdout == "[0 1 0]\n"
        return "compiling" in process.stderr

    assert is_compiled_on_run()
    for pattern in ("*.nbc", "*.nbi"):
        for path in tmp_path.rglob(pattern):
            path.write_bytes(path.read_bytes()[:40])
        assert is_compiled_on_run()
    assert not is_compiled_on_run()
