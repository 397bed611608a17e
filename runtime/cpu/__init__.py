"""The CPU engine: tiles, reductions, threads and buffers."""
