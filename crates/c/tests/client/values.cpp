// Memory, allocators and values, apart from any run.

#include <cstdlib>
#include <cstring>

#include "client.h"

// An allocator of the first API version, which counts its live blocks.
struct Counting : OrtAllocator {
  int live = 0;
  Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);

  Counting() : OrtAllocator{} {
    version = 1;
    Alloc = [](OrtAllocator* self, size_t size) {
      static_cast<Counting*>(self)->live++;
      return std::malloc(size);
    };
    Free = [](OrtAllocator* self, void* start) {
      static_cast<Counting*>(self)->live--;
      std::free(start);
    };
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
      return static_cast<const Counting*>(self)->memory;
    };
  }
};

template <typename Info>
static void describe(const Info& info) {
  std::cout << info.GetAllocatorName() << " " << info.GetAllocatorType() << " "
            << info.GetDeviceId() << " " << info.GetMemoryType() << " " << info.GetDeviceType()
            << " " << info.GetDeviceMemoryType() << " " << info.GetVendorId() << "\n";
}

CASE(memory_is_described) {
  describe(cpu());
  describe(Ort::AllocatorWithDefaultOptions().GetInfo());
  describe(tensor<float>({1}, {1}).GetTensorMemoryInfo());
  std::vector<float> items{1};
  describe(tensor_over({1}, items).GetTensorMemoryInfo());
  for (auto name : {"Cpu", "Cuda", "CudaPinned", "Hip", "DML", "OpenVINO_GPU"}) {
    describe(Ort::MemoryInfo(name, OrtDeviceAllocator, 0, OrtMemTypeDefault));
  }
  describe(Ort::MemoryInfo("Own", OrtMemoryInfoDeviceType_NPU, 5, 2, OrtDeviceMemoryType_DEFAULT, 0,
                           OrtDeviceAllocator));
  CODE(Ort::MemoryInfo("Nonsense", OrtDeviceAllocator, 0, OrtMemTypeDefault));
  SHOW(cpu() == cpu());
  SHOW(cpu() == Ort::MemoryInfo("Cuda", OrtArenaAllocator, 0, OrtMemTypeDefault));
}

CASE(allocators_give_aligned_memory) {
  auto session = load("affine");
  Ort::Allocator own(session, cpu());
  auto block = own.GetAllocation(100);
  std::memset(block.get(), 1, 100);
  SHOW(reinterpret_cast<uintptr_t>(block.get()) % 64);
  SHOW(Ort::AllocatorWithDefaultOptions().Alloc(0) == nullptr);
  SHOW(Ort::AllocatorWithDefaultOptions().GetStats().GetKeyValuePairs().size());
  CODE(Ort::Allocator(session, Ort::MemoryInfo("Cuda", OrtArenaAllocator, 0, OrtMemTypeDefault)));
}

CASE(the_callers_allocator_is_used_and_repaid) {
  Counting counting;
  Shape shape{2, 3};
  {
    auto name = load("affine").GetInputNameAllocated(0, &counting);
    SHOW(counting.live);
    auto value = Ort::Value::CreateTensor<float>(&counting, shape.data(), shape.size());
    SHOW(counting.live);
    auto adopted = Ort::Value::CreateTensor(&counting, counting.Alloc(&counting, 24), 24,
                                            shape.data(), 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
    SHOW(counting.live);
  }
  SHOW(counting.live);
}

CASE(an_allocator_for_names_needs_only_to_allocate) {
  static char room[16];
  OrtAllocator allocator{ORT_API_VERSION, [](OrtAllocator*, size_t) -> void* { return room; }};
  char* name;
  C(SessionGetOutputName(load("affine"), 1, &allocator, &name));
  SHOW(room);
}

CASE(tensors_lie_in_the_callers_memory) {
  std::vector<float> items{0, 1, 2, 3, 4, 5}, none;
  auto value = tensor_over({2, 3}, items);
  SHOW(value.GetTensorData<float>() == items.data());
  SHOW(value.At<float>({1, 1}));
  SHOW(value.GetTensorSizeInBytes());
  SHOW(value.IsSparseTensor() + 2 * value.HasValue());
  SHOW(value.GetTypeInfo());
  SHOW(tensor_over({}, items));
  SHOW(tensor_over({0, 3}, none));
  CODE(value.At<float>({2, 0}));
  CODE(value.At<float>({1}));
  CODE(tensor_over({7}, items));
  CODE(tensor_over({-1, 2}, items));
  FAILS(tensor_over({1L << 40, 1L << 40}, items));
  CODE(value.GetCount());

  ONNXTensorElementDataType type;
  const int64_t* lengths;
  size_t rank;
  C(GetTensorElementTypeAndShapeDataReference(value, &type, &lengths, &rank));
  SHOW(type);
  SHOW(Shape(lengths, lengths + rank));
}

CASE(each_element_type_has_its_size) {
  Ort::AllocatorWithDefaultOptions allocator;
  Shape shape{3, 3};
  for (int type :
       {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16, 17, 18, 19, 20, 21, 22, 24, 25, 26}) {
    auto value =
        Ort::Value::CreateTensor(allocator, shape.data(), 2, ONNXTensorElementDataType(type));
    SHOW(value.GetTensorTypeAndShapeInfo().GetElementType());
    SHOW(value.GetTensorSizeInBytes());
  }
  FAILS(Ort::Value::CreateTensor(allocator, shape.data(), 2, ONNXTensorElementDataType(0)));
}

CASE(a_type_is_built) {
  std::vector<std::string> names{"", "n"};
  Ort::TensorTypeAndShapeInfo info(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, {2, -1}, &names);
  SHOW(info.GetElementType());
  SHOW(info.GetShape());
  SHOW(info.GetSymbolicDimensions());
}

CASE(strings_are_written_and_read) {
  auto value = strings({2, 2}, {"one", "", "thrée", "four"});
  value.FillStringTensorElement("two", 1);
  std::memcpy(value.GetResizedStringTensorElementBuffer(3, 6), "longer", 6);
  SHOW(value);
  std::string text(value.GetStringTensorDataLength(), ' ');
  std::vector<size_t> offsets(4);
  value.GetStringTensorContent(text.data(), text.size(), offsets.data(), 4);
  SHOW(text);
  SHOW(offsets);
  CODE(value.GetStringTensorContent(text.data(), 3, offsets.data(), 4));
  CODE(value.GetStringTensorContent(text.data(), text.size(), offsets.data(), 3));
  CODE(value.GetStringTensorElement(2, 0, text.data()));
  CODE(value.GetStringTensorElementLength(4));
  CODE(value.FillStringTensorElement("five", 4));
  CODE(strings({2}, {"one"}));
  FAILS(value.GetTensorSizeInBytes());
  FAILS(tensor<float>({1}, {1}).GetStringTensorDataLength());
}

CASE(sequences_and_maps_are_built) {
  auto keys = tensor<int64_t>({4}, {5, -1, 5, 2});
  auto values = tensor<float>({4}, {1, 2, 3, 4});
  std::vector<Ort::Value> maps, tensors;
  maps.push_back(Ort::Value::CreateMap(keys, values));
  SHOW(maps[0].GetTypeInfo());
  SHOW(Ort::Value::CreateSequence(maps));
  SHOW(Ort::Value::CreateMap(strings({2}, {"b", "a"}), strings({2}, {"x", "y"})));
  CODE(Ort::Value::CreateMap(values, keys));
  FAILS(Ort::Value::CreateMap(keys, tensor<float>({1}, {1})));

  CODE(Ort::Value::CreateSequence(tensors));
  tensors.push_back(std::move(values));
  tensors.push_back(tensor<float>({}, {9}));
  auto sequence = Ort::Value::CreateSequence(tensors);
  tensors.push_back(std::move(keys));
  FAILS(Ort::Value::CreateSequence(tensors));
  tensors.clear();
  SHOW(sequence);
  FAILS(sequence.GetValue(2, Ort::AllocatorWithDefaultOptions()));
  FAILS(sequence.GetTensorTypeAndShapeInfo());
}

CASE(a_status_keeps_its_code_and_message) {
  Ort::Status status("what went wrong", ORT_EP_FAIL);
  SHOW(status.GetErrorCode());
  SHOW(status.GetErrorMessage());
}
