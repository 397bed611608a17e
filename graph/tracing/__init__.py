"""Plain NumPy code as graphs: `jit`, `grad` and their kin, and NumPy's functions on symbols."""
