"""A robot-soccer shooter against a goalkeeper. docs/reference.md lists the public names.

Each name is imported on first use, so that `soccer --help` never waits for numba or matplotlib.
"""

import sys


def __getattr__(name: str) -> object:
    import lazy_loader  # Deferred, so that the SIGINT handler is installed early.

    get_attribute, _, names = lazy_loader.attach_stub(__name__, __file__)
    globals().update(__getattr__=get_attribute, __all__=names)
    return names if name == "__all__" else get_attribute(name)


def __dir__() -> list[str]:
    from soccer import __all__

    return list(__all__)


if "ipykernel" in sys.modules:
    from soccer.notebook import register_formatters

    register_formatters()
