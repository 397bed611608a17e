"""Runs commands: `execute`, the block engine, threads and buffers."""
