"""Graphs of commands: building, differentiating, compiling and running them."""
