"""The path under which programs look for ONNX Runtime's exceptions."""
