"""A detector to use elsewhere: export it as ONNX, run it on recordings, and recalibrate it."""
