"""Where installed code lies. This module imports no JAX."""

import os

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
"""The folder of `dsl`."""


def is_installed(filename: str) -> bool:
    """Whether a file belongs to an installed library, which the user is unlikely to be editing. No verdict asks."""
    return "site-packages" in filename or "dist-packages" in filename or filename.startswith(PACKAGE)
