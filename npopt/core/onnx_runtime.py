"""ONNX Runtime, loaded with its telemetry off. Nothing else in npopt imports it."""

from npopt.core.environment import NO_TELEMETRY, temporarily

# It reads the switch once, as it loads.
with temporarily(NO_TELEMETRY):
    import onnxruntime  # noqa: TID251

# If the caller loaded it first, this at least keeps npopt's sessions out of what it sends.
onnxruntime.disable_telemetry_events()

__all__ = ["onnxruntime"]
