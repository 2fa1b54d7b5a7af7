"""Where the coordd binary is."""

import os

from ._errors import Error


def binary() -> str:
    """Return the path in COORDD_BIN, or else that of the binary which came with this package."""
    path = os.environ.get("COORDD_BIN") or os.path.join(os.path.dirname(__file__), "bin", "coordd")
    if not os.access(path, os.X_OK):
        raise Error(f"there is no coordd binary at {path}; install the package with pip, or set COORDD_BIN")
    return path
