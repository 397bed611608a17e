"""A small typed language for what happens to one element, and its emitters. Never imports NumPy."""
