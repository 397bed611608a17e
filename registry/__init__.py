"""Command records and all that follows from them without running anything. Never imports NumPy."""
