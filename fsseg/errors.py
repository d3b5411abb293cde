"""The one exception that users see."""

import importlib
from types import ModuleType


class FssegError(Exception):
    """A fault that the user can mend. The message names the cause."""


def install_hint(extra: str) -> str:
    return f'install it with `pip install ".[{extra}]"` in a clone of fsseg'


def require(module: str, extra: str) -> ModuleType:
    """Import a module that needs an extra, or name the command that installs the extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FssegError(f"The `{extra}` extra is needed ({error}): {install_hint(extra)}.") from error
