"""The same work in PyTorch, ONNX Runtime and SciPy, to be timed beside ours."""
