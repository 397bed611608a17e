"""The spellings of a command's name."""

from collections.abc import Mapping

_CCV_PREFIX = "ccv_nnc_"
_LONGEST_NAME_MATCHED = 100


def split_name(name: str) -> tuple[str, str]:
    """The stem as it was typed, and "forward" or "backward". ccv's prefix means capitals."""
    name = name.strip()
    if name.lower().startswith(_CCV_PREFIX):
        name = name[len(_CCV_PREFIX) :].upper()
    stem, separator, direction = name.rpartition("_")
    if separator and direction.lower() in ("forward", "backward"):
        return stem, direction.lower()
    return name, "forward"


def canonical_name(name: str) -> str:
    """`ewdiv`, `EWDIV` and `CCV_NNC_EWDIV_FORWARD` all give `ewdiv_forward`."""
    return "_".join(split_name(name)).lower()


def suggestion(name: str, spellings: Mapping[str, str]) -> str:
    """The message for an unknown name. `spellings` has the command that each known name means."""
    from difflib import get_close_matches  # only a mistake pays for this import

    name = name[:_LONGEST_NAME_MATCHED]
    stem, direction = split_name(name.lower())
    stem = stem.lower()
    # `ewmul` shares more letters with `ewsum`, but means what `multiply` starts with.
    bare = stem.removeprefix("ew")
    completed = [known for known in spellings if len(bare) > 2 and known.startswith(bare)]
    close = (
        get_close_matches(stem, spellings, n=1, cutoff=0.8)
        or sorted(completed, key=len)
        or get_close_matches(stem, spellings, n=1, cutoff=0.65)
        or [known for known in spellings if len(bare) > 3 and known.startswith(bare[:4])]
    )
    if not close:
        return f"no command is named {name!r}; list_commands() or `nnc list` has all"
    meant = spellings[close[0]] + ("_backward" if direction == "backward" else "")
    return f"no command is named {name!r}; did you mean {meant!r}?"
