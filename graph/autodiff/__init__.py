"""Derivatives of a graph, to any order, as more nodes of it."""
