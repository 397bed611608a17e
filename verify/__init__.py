"""Property tests for any command, and an audit of any implementation against exact answers.

Names load on first use: a probe needs none of the packages of the `verify` extra.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_HOMES = {
    "Answer": "oracle.answers",
    "Case": "checking.cases",
    "CheckError": "checking.comparing",
    "ErrorMap": "auditing.plot",
    "ProbeError": "auditing.external",
    "audit": "auditing.reports",
    "check_case": "checking.examining",
    "check_command": "checking.examining",
    "correctly_rounded": "oracle.evaluating",
    "exact_answers": "oracle.evaluating",
    "examine": "checking.examining",
}

if TYPE_CHECKING:
    from .auditing.external import ProbeError as ProbeError
    from .auditing.plot import ErrorMap as ErrorMap
    from .auditing.reports import audit as audit
    from .checking.cases import Case as Case
    from .checking.comparing import CheckError as CheckError
    from .checking.examining import check_case as check_case
    from .checking.examining import check_command as check_command
    from .checking.examining import examine as examine
    from .oracle.answers import Answer as Answer
    from .oracle.evaluating import correctly_rounded as correctly_rounded
    from .oracle.evaluating import exact_answers as exact_answers
else:

    def __getattr__(name: str) -> Any:
        if name == "strategies":
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_HOMES, "strategies"])
