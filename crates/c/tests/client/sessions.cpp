// Environments, options, and what a session says of its model.

#include <algorithm>
#include <cstdio>

#include "client.h"

extern "C" OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions*, int);

static void describe(const Ort::Session& session) {
  Ort::AllocatorWithDefaultOptions allocator;
  SHOW(session.GetInputNames());
  SHOW(session.GetOutputNames());
  for (size_t at = 0; at < session.GetInputCount(); at++) SHOW(session.GetInputTypeInfo(at));
  for (size_t at = 0; at < session.GetOutputCount(); at++) SHOW(session.GetOutputTypeInfo(at));
  for (size_t at = 0; at < session.GetOverridableInitializerCount(); at++) {
    SHOW(session.GetOverridableInitializerNameAllocated(at, allocator).get());
    SHOW(session.GetOverridableInitializerTypeInfo(at));
  }
}

static void run_affine(Ort::Session session) {
  auto x = tensor<float>({2, 3}, {1, 2, 3, 4, 5, 6});
  SHOW(run(session, {"x"}, &x, {"y", "best"}));
}

CASE(inputs_and_outputs_are_described) {
  for (auto model : {"affine", "nonzero", "any_rank", "words", "optional", "maps", "nibbles"}) {
    describe(load(model));
  }
  auto session = load("affine");
  Ort::AllocatorWithDefaultOptions allocator;
  SHOW(session.GetMemoryInfoForInputs()[0].GetAllocatorName());
  SHOW(session.GetMemoryInfoForOutputs()[1].GetDeviceType());
  SHOW(session.GetEpDeviceForInputs().size() + session.GetEpDeviceForOutputs().size());
  CODE(session.GetInputNameAllocated(1, allocator));
  CODE(session.GetOutputTypeInfo(2));
  SHOW(load("sequence").GetInputTypeInfo(0));

  auto info = session.GetInputTypeInfo(0);
  const OrtMapTypeInfo* map;
  C(CastTypeInfoToMapTypeInfo(info, &map));
  SHOW(map == nullptr);
  const char* denotation;
  size_t len;
  C(GetDenotationFromTypeInfo(info, &denotation, &len));
  SHOW(std::string(denotation, len));
}

CASE(metadata_is_read) {
  Ort::AllocatorWithDefaultOptions allocator;
  for (auto model : {"described", "reverse"}) {
    auto metadata = load(model).GetModelMetadata();
    SHOW(metadata.GetProducerNameAllocated(allocator).get());
    SHOW(metadata.GetGraphNameAllocated(allocator).get());
    SHOW(metadata.GetDomainAllocated(allocator).get());
    SHOW(metadata.GetDescriptionAllocated(allocator).get());
    SHOW(metadata.GetGraphDescriptionAllocated(allocator).get());
    SHOW(metadata.GetVersion());
    SHOW(!metadata.LookupCustomMetadataMapAllocated("absent", allocator));
    std::map<std::string, std::string> sorted;
    for (const auto& key : metadata.GetCustomMetadataMapKeysAllocated(allocator)) {
      sorted[key.get()] = metadata.LookupCustomMetadataMapAllocated(key.get(), allocator).get();
    }
    for (const auto& [key, value] : sorted) SHOW(key + ": " + value);
  }
}

CASE(models_load_from_files_and_bytes) {
  auto bytes = read_file("affine.onnx");
  Ort::SessionOptions options;
  Ort::PrepackedWeightsContainer weights;
  run_affine({environment(), "affine.onnx", options, weights});
  run_affine({environment(), bytes.data(), bytes.size(), options, weights});
  Ort::Session session(environment(), bytes.data(), bytes.size(), Ort::SessionOptions{nullptr});
  std::fill(bytes.begin(), bytes.end(), 0);
  run_affine(std::move(session));
}

CASE(external_data_comes_from_beside_the_model_or_from_memory) {
  auto x = tensor<float>({1, 300}, std::vector<float>(300, 0.5));
  auto beside = load("apart/model");
  SHOW(run(beside, {"x"}, &x, {"y"}));

  auto model = read_file("apart/model.onnx"), weights = read_file("apart/weights");
  Ort::SessionOptions options;
  FAILS(Ort::Session(environment(), model.data(), model.size(), options));
  options.AddExternalInitializersFromFilesInMemory({"weights"}, {weights.data()}, {weights.size()});
  Ort::Session given(environment(), model.data(), model.size(), options);
  SHOW(run(given, {"x"}, &x, {"y"}));
}

CASE(models_in_the_ort_format_load) {
  auto open = [](const char* path) {
    return Ort::Session(environment(), path, Ort::SessionOptions{});
  };
  auto described = open("described.ort"), maps = open("maps.ort"), branch = open("branch.ort");
  describe(described);
  Ort::AllocatorWithDefaultOptions allocator;
  SHOW(described.GetModelMetadata().LookupCustomMetadataMapAllocated("labels", allocator).get());
  run_affine(std::move(described));

  auto map = Ort::Value::CreateMap(strings({1}, {"b"}), tensor<float>({1}, {1.5}));
  SHOW(run(maps, {"x"}, &map, {"y"}));
  for (bool is_scaled : {true, false}) {
    Ort::Value inputs[] = {tensor<bool>({}, {is_scaled}), tensor<float>({2}, {-1, 1})};
    SHOW(run(branch, {"is_scaled", "x"}, inputs, {"y"}));
  }

  auto bytes = read_file("digits.ort");
  Ort::Session digits(environment(), bytes.data(), bytes.size(), Ort::SessionOptions{});
  std::vector<float> stroke(64, 1);
  for (int row = 0; row < 8; row++) stroke[row * 8 + 3] = stroke[row * 8 + 4] = 0;
  auto image = tensor_over({1, 1, 8, 8}, stroke);
  auto scores = run(digits, {"image"}, &image, {"probabilities"});
  for (int digit = 0; digit < 10; digit++) SHOW(int(scores[0].At<float>({0, digit}) * 100 + 0.5));
}

CASE(bad_models_are_refused) {
  CODE(load("absent"));
  CODE(load("damaged"));
  CODE(load("unknown_operator"));
  auto bytes = read_file("damaged.onnx");
  CODE(Ort::Session(environment(), bytes.data(), bytes.size(), Ort::SessionOptions{}));
  FAILS(Ort::Session(environment(), bytes.data(), 0, Ort::SessionOptions{}));

  Ort::SessionOptions cancelled, without_cpu;
  cancelled.SetLoadCancellationFlag(true);
  CODE(load("affine", cancelled));
  without_cpu.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  CODE(load("affine", without_cpu));
}

CASE(options_that_tune_are_accepted) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2).SetInterOpNumThreads(2).SetExecutionMode(ORT_PARALLEL);
  options.SetGraphOptimizationLevel(ORT_ENABLE_EXTENDED).SetDeterministicCompute(true);
  options.EnableCpuMemArena().DisableCpuMemArena().EnableMemPattern().DisableMemPattern();
  options.SetLogId("id").SetLogSeverityLevel(4).EnableProfiling("unused").DisableProfiling();
  options.AddConfigEntry("session.intra_op.allow_spinning", "0");
  Ort::ThrowOnError(OrtSessionOptionsAppendExecutionProvider_CPU(options, 1));
  C(AddFreeDimensionOverride(options, "DATA_BATCH", 2));
  CODE(options.SetGraphOptimizationLevel(static_cast<GraphOptimizationLevel>(50)));
  CODE(options.AppendExecutionProvider("NoSuchProvider", {}));
  FAILS(options.AppendExecutionProvider_CUDA(OrtCUDAProviderOptions{}));
  run_affine(load("affine", options.Clone()));
}

CASE(entries_are_read_back) {
  Ort::SessionOptions options;
  options.AddConfigEntry("key", "first").AddConfigEntry("key", "second");
  SHOW(options.HasConfigEntry("key") + 2 * options.HasConfigEntry("other"));
  SHOW(options.Clone().GetConfigEntry("key"));
  CODE(options.GetConfigEntry("other"));
  CODE(options.AddConfigEntry("", "value"));
  char text[3];
  size_t size = sizeof text;
  CODE(C(GetSessionConfigEntry(options, "key", text, &size)));
  SHOW(size);

  OrtKeyValuePairs* raw;
  C(GetSessionOptionsConfigEntries(options, &raw));
  Ort::KeyValuePairs pairs(raw);
  pairs.Add("a", "1");
  pairs.Add("b", "2");
  pairs.Remove("a");
  Names keys, values;
  pairs.GetKeyValuePairs(keys, values);
  SHOW(keys);
  SHOW(values);
  SHOW(pairs.GetValue("a") == nullptr);
  SHOW(pairs.GetValue("b"));

  Ort::RunOptions run_options;
  SHOW(run_options.GetRunLogSeverityLevel());
  run_options.SetRunTag("tag").SetRunLogSeverityLevel(3).SetRunLogVerbosityLevel(1);
  run_options.AddConfigEntry("key", "value");
  SHOW(run_options.GetRunTag());
  SHOW(run_options.GetRunLogSeverityLevel() * 10 + run_options.GetRunLogVerbosityLevel());
  SHOW(run_options.GetConfigEntry("key"));
}

CASE(a_free_axis_is_fixed_by_name) {
  Ort::SessionOptions options;
  options.AddFreeDimensionOverrideByName("batch", 2);
  auto session = load("affine", options);
  SHOW(session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape());
  SHOW(session.GetOutputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape());
  auto x = tensor<float>({1, 3}, {1, 2, 3});
  CODE(run(session, {"x"}, &x, {"y"}));
  run_affine(std::move(session));
}

CASE(the_saved_model_loads) {
  Ort::SessionOptions options;
  options.SetOptimizedModelFilePath("saved.onnx");
  load("affine", options);
  run_affine(load("saved"));
  std::remove("saved.onnx");
}

CASE(a_profile_is_written) {
  Ort::AllocatorWithDefaultOptions allocator;
  SHOW(load("affine").EndProfilingAllocated(allocator).get());
  Ort::SessionOptions options;
  options.EnableProfiling("profile");
  auto session = load("affine", options);
  auto x = tensor<float>({1, 3}, {1, 2, 3});
  run(session, {"x"}, &x, {"y", "best"});
  SHOW(session.GetProfilingStartTimeNs() > 0);
  std::string path = session.EndProfilingAllocated(allocator).get();
  SHOW(path.substr(0, 8) + path.substr(path.size() - 5));
  SHOW(read_file(path).find("ArgMax") != std::string::npos);
  std::remove(path.c_str());
}

CASE(environments_are_made_in_every_way) {
  environment() = Ort::Env{nullptr};
  auto ignore = [](void*, OrtLoggingLevel, const char*, const char*, const char*, const char*) {};
  Ort::ThreadingOptions threads;
  threads.SetGlobalIntraOpNumThreads(2).SetGlobalInterOpNumThreads(1).SetGlobalSpinControl(0);
  Ort::SessionOptions options;
  options.DisablePerSessionThreads();
  OrtEnvCreationOptions creation{ORT_API_VERSION, ORT_LOGGING_LEVEL_FATAL, "id"};
  creation.threading_options = threads;

  run_affine({Ort::Env(ORT_LOGGING_LEVEL_FATAL, "id", ignore, nullptr), "affine.onnx",
              Ort::SessionOptions{}});
  for (int way = 0; way < 3; way++) {
    auto env = way == 0   ? Ort::Env(threads, ORT_LOGGING_LEVEL_FATAL, "id")
               : way == 1 ? Ort::Env(threads, ignore, nullptr, ORT_LOGGING_LEVEL_FATAL, "id")
                          : Ort::Env(&creation);
    env.DisableTelemetryEvents().UpdateEnvWithCustomLogLevel(ORT_LOGGING_LEVEL_FATAL);
    env.CreateAndRegisterAllocator(cpu(), Ort::ArenaCfg(0, -1, -1, -1));
    Ort::ArenaCfg({{"max_mem", 0}});
    run_affine({env, "affine.onnx", options});
  }
  environment() = Ort::Env(ORT_LOGGING_LEVEL_FATAL, "client");
}

CASE(the_cpu_is_a_provider_and_a_device) {
  SHOW(Ort::GetVersionString());
  SHOW(Ort::GetBuildInfoString().empty());
  SHOW(Ort::GetAvailableProviders().back());
  auto device = environment().GetEpDevices().back();
  SHOW(device.EpName());
  SHOW(device.Device().Type());
  SHOW(device.EpOptions().GetValue("absent") == nullptr);
  size_t count;
  C(GetNumHardwareDevices(environment(), &count));
  std::vector<const OrtHardwareDevice*> all(count);
  C(GetHardwareDevices(environment(), all.data(), count));
  SHOW(std::count(all.begin(), all.end(), device.Device()));

  Ort::SessionOptions options;
  options.AppendExecutionProvider_V2(environment(), {device}, Ort::KeyValuePairs{});
  run_affine(load("affine", options));
}
