"""`python -m nnc` is the `nnc` command."""

from nnc.cli import main

main()
