"""Shadows for ONNX Runtime. The session runs untouched, and its graph is then run again, node by node."""
