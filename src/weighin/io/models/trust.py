"""Require the caller's explicit trust before loading a file that can execute code."""

import re
from pathlib import Path

from weighin.core.errors import WeighinError
from weighin.core.option_names import format_option

# The oldest releases that load an untrusted file safely. The documentation lists the advisories.
_MIN_SAFE_VERSIONS = {"keras": (3, 16), "torch": (2, 16), "skops": (0, 15), "onnx": (1, 24)}


def require_trust(path: Path, reason: str, trust: bool, code: str = "trust_required") -> None:
    """Raise `WeighinError` unless `trust` is set. `reason` is a clause such as "is a pickle"."""
    if not trust:
        raise WeighinError(
            f"{path} {reason}, so loading it can execute arbitrary code. If you trust its author, "
            f"pass {format_option('trust=True')}.",
            code=code,
        )


def check_loader_version(path: Path, package_name: str, version: object, trust: bool) -> None:
    """Require `trust` if the installed `version` of the package has a known vulnerability."""
    major, minor = _MIN_SAFE_VERSIONS[package_name]
    if tuple(map(int, re.findall(r"\d+", str(version))[:2])) < (major, minor):
        reason = (
            f"would be loaded by {package_name} {version}, which is unsafe before {major}.{minor}"
        )
        require_trust(path, reason, trust, code="unsafe_loader_version")
