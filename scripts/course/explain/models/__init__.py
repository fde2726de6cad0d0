"""From a PyTorch script or an ONNX file to the layers that an engine would give to cuDNN."""
