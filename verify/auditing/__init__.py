"""`nnc audit` and `nnc probe`: measuring any implementation against the oracle."""
