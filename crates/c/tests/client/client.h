// A program on ONNX Runtime's C++ header. Each case prints what it sees, and the tests compare what
// it prints on the two libraries.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <vector>

using Shape = std::vector<int64_t>;
using Names = std::vector<const char*>;

std::map<std::string, void (*)()>& cases();

#define CASE(name)                                            \
  static void name();                                         \
  static auto name##_is_listed = cases().emplace(#name, name); \
  static void name()

// Prints an expression and its value.
#define SHOW(...) (std::cout << #__VA_ARGS__ << " = " << (__VA_ARGS__) << "\n")
// Prints the error code with which a statement fails, or 0.
#define CODE(...) (std::cout << #__VA_ARGS__ << " -> " << code_of([&] { __VA_ARGS__; }) << "\n")
// Prints whether a statement fails, where ONNX Runtime's code is an accident of what it throws.
#define FAILS(...) (std::cout << #__VA_ARGS__ << " -> " << !!code_of([&] { __VA_ARGS__; }) << "\n")
// Calls an entry of the C table, and throws its error.
#define C(...) Ort::ThrowOnError(Ort::GetApi().__VA_ARGS__)

int code_of(const std::function<void()>& work);

Ort::Env& environment();
Ort::Session load(const std::string& model, const Ort::SessionOptions& options = {});
std::string read_file(const std::string& path);
std::vector<Ort::Value> run(Ort::Session&, Names inputs, const Ort::Value* values, Names outputs);
Ort::MemoryInfo cpu();

template <typename T>
Ort::Value tensor(const Shape& shape, const std::vector<T>& items) {
  Ort::AllocatorWithDefaultOptions allocator;
  auto value = Ort::Value::CreateTensor<T>(allocator, shape.data(), shape.size());
  std::copy(items.begin(), items.end(), value.template GetTensorMutableData<T>());
  return value;
}

template <typename T>
Ort::Value tensor_over(const Shape& shape, std::vector<T>& items) {
  return Ort::Value::CreateTensor(cpu(), items.data(), items.size(), shape.data(), shape.size());
}

Ort::Value strings(const Shape& shape, const Names& items);

std::ostream& operator<<(std::ostream&, const Ort::Value&);
std::ostream& operator<<(std::ostream&, const Ort::TypeInfo&);

template <typename T>
std::ostream& operator<<(std::ostream& out, const std::vector<T>& items) {
  out << "[ ";
  for (const auto& item : items) out << item << " ";
  return out << "]";
}
