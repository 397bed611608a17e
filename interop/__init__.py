"""Other tools' formats and arrays: ONNX, Dask and Graphviz."""
