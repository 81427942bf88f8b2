"""The names of `onnxruntime.quantization`. bayplan runs quantised models, but makes none."""

# Not a relative import, which would load the package twice where it goes by another name.
from bayplan._lacking import stand_in_for

__getattr__ = stand_in_for(__name__)
