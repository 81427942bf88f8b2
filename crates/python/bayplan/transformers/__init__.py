"""The names of `onnxruntime.transformers`. bayplan fuses when it compiles, and rewrites no file."""

# Not a relative import, which would load the package twice where it goes by another name.
from bayplan._lacking import stand_in_for

__getattr__ = stand_in_for(__name__)
