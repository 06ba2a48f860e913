"""The ONNX importer, for both hosts."""
