"""ONNX Runtime's names for bayplan's exceptions."""

# Not a relative import, which would load the package twice where it goes by another name.
import bayplan

EPFail = bayplan.DeviceError
Fail = bayplan.Error
InvalidArgument = bayplan.ArgumentError
InvalidGraph = bayplan.CompileError
InvalidProtobuf = bayplan.FormatError
NoSuchFile = bayplan.FileError
NotImplemented = bayplan.CompileError
RuntimeException = bayplan.Error
