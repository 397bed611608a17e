"""`nnc check`: property tests that hold a declaration against its behaviour."""
