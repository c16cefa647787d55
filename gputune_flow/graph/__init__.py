"""From an ONNX file to fused, laid-out steps and their tasks."""
