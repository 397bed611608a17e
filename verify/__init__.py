"""Property tests for any command, and an audit of any implementation against exact answers.

Names load on first use: a probe needs none of the packages of the `verify` extra.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_HOMES = {
    "Answer": "oracle",
    "Case": "cases",
    "CheckError": "comparing",
    "ErrorMap": "plot",
    "ProbeError": "external",
    "audit": "auditing",
    "check_case": "checking",
    "check_command": "checking",
    "correctly_rounded": "oracle",
    "exact_answers": "oracle",
    "examine": "checking",
}

if TYPE_CHECKING:
    from .auditing import audit as audit
    from .cases import Case as Case
    from .checking import check_case as check_case
    from .checking import check_command as check_command
    from .checking import examine as examine
    from .comparing import CheckError as CheckError
    from .external import ProbeError as ProbeError
    from .oracle import Answer as Answer
    from .oracle import correctly_rounded as correctly_rounded
    from .oracle import exact_answers as exact_answers
    from .plot import ErrorMap as ErrorMap
else:

    def __getattr__(name: str) -> Any:
        if name == "strategies":
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_HOMES, "strategies"])
