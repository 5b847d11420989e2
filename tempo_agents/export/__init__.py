"""An agent as one ONNX file, which runs with onnxruntime and NumPy alone."""
