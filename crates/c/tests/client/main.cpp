// Runs the cases that the arguments name, in the folder of the models.

#include <fstream>
#include <iterator>

#include "client.h"

std::map<std::string, void (*)()>& cases() {
  static std::map<std::string, void (*)()> all;
  return all;
}

int code_of(const std::function<void()>& work) {
  try {
    work();
    return ORT_OK;
  } catch (const Ort::Exception& error) {
    std::cerr << error.what() << "\n";
    return error.GetOrtErrorCode();
  }
}

Ort::Env& environment() {
  static Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "client");
  return env;
}

Ort::Session load(const std::string& model, const Ort::SessionOptions& options) {
  return {environment(), (model + ".onnx").c_str(), options};
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<Ort::Value> run(Ort::Session& session, Names inputs, const Ort::Value* values,
                            Names outputs) {
  return session.Run(Ort::RunOptions{nullptr}, inputs.data(), values, inputs.size(), outputs.data(),
                     outputs.size());
}

Ort::MemoryInfo cpu() { return Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault); }

Ort::Value strings(const Shape& shape, const Names& items) {
  Ort::AllocatorWithDefaultOptions allocator;
  auto value = Ort::Value::CreateTensor(allocator, shape.data(), shape.size(),
                                        ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  value.FillStringTensor(items.data(), items.size());
  return value;
}

std::ostream& operator<<(std::ostream& out, const Ort::Value& value) {
  if (!value.IsTensor()) {
    Ort::AllocatorWithDefaultOptions allocator;
    out << "kind " << value.GetTypeInfo().GetONNXType() << " { ";
    for (size_t at = 0; at < value.GetCount(); at++) out << value.GetValue(at, allocator) << " ";
    return out << "}";
  }
  auto info = value.GetTensorTypeAndShapeInfo();
  auto type = info.GetElementType();
  out << "type " << type << " " << info.GetShape() << " ";
  for (size_t at = 0; at < info.GetElementCount(); at++) {
    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
      out << "'" << value.GetStringTensorElement(at) << "' ";
    } else if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
      out << value.GetTensorData<float>()[at] << " ";
    } else if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) {
      out << value.GetTensorData<int64_t>()[at] << " ";
    } else {
      auto bytes = static_cast<const uint8_t*>(value.GetTensorRawData());
      return out << std::vector<int>(bytes, bytes + value.GetTensorSizeInBytes());
    }
  }
  return out;
}

std::ostream& operator<<(std::ostream& out, const Ort::TypeInfo& info) {
  switch (info.GetONNXType()) {
    case ONNX_TYPE_TENSOR: {
      auto tensor = info.GetTensorTypeAndShapeInfo();
      return out << "type " << tensor.GetElementType() << " " << tensor.HasShape() << " "
                 << tensor.GetShape() << " " << tensor.GetSymbolicDimensions();
    }
    case ONNX_TYPE_SEQUENCE:
      return out << "sequence of " << info.GetSequenceTypeInfo().GetSequenceElementType();
    case ONNX_TYPE_MAP: {
      auto values = info.GetMapTypeInfo().GetMapValueType();
      return out << "map from " << info.GetMapTypeInfo().GetMapKeyType() << " to "
                 << values.GetTensorTypeAndShapeInfo().GetElementType();
    }
    case ONNX_TYPE_OPTIONAL:
      return out << "optional " << info.GetOptionalTypeInfo().GetOptionalElementType();
    default:
      return out << "kind " << info.GetONNXType();
  }
}

int main(int count, char** arguments) {
  environment();
  for (int at = 1; at < count; at++) cases().at(arguments[at])();
}
