"""The `nnc` command."""

import gc

# Imported modules hold no garbage. Searching them, now and at exit, costs more than a validation.
gc.disable()
try:
    from .group import main as main
finally:
    gc.freeze()
    gc.enable()
