"""`nnc info`."""

import click

from .. import api
from .output import echo_json, echo_lines, json_option, table

_MIB = 2**20


@click.command("info")
@json_option
def command(as_json: bool) -> None:
    """Show the version, the CPU level, the threads, the buffer cache and the use of LLVM."""
    info = api.info()
    if as_json:
        echo_json({"version": api.__version__, **info})
        return
    used, limit = info["cache_bytes"] / _MIB, info["cache_limit_bytes"] / _MIB
    rows = [
        ("version", api.__version__),
        ("CPU level", f"{info['cpu_level']} (available: {', '.join(info['cpu_levels'])})"),
        ("threads", str(info["threads"])),
        ("buffer cache", f"{used:g} MiB of at most {limit:g} MiB"),
        ("LLVM", info["llvm"]),
    ]
    echo_lines(table(rows))
