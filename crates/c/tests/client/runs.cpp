// Runs: plain, bound, asynchronous and concurrent.

#include <atomic>
#include <cstring>
#include <future>
#include <numeric>
#include <sstream>
#include <thread>

#include "client.h"

static const char* const X[] = {"x"};
static const char* const Y[] = {"y"};
static const char* const BOTH[] = {"y", "best"};

static Ort::Session load_with_two_threads(const char* model) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2);
  return load(model, options);
}

CASE(outputs_come_in_the_order_asked_for) {
  auto session = load("affine");
  Ort::Value inputs[] = {tensor<float>({2, 3}, {1, 2, 3, -4, 5, 6}), tensor<float>({2}, {100, 0})};
  SHOW(run(session, {"x"}, inputs, {"y", "best"}));
  SHOW(run(session, {"x"}, inputs, {"best", "y"}));
  SHOW(run(session, {"x"}, inputs, {"best"}));
  SHOW(run(session, {"x"}, inputs, {"y", "y"}));
  SHOW(run(session, {"x", "bias"}, inputs, {"y", "best"}));
  auto empty = tensor<float>({0, 3}, {});
  SHOW(run(session, {"x"}, &empty, {"y"}));

  auto outlasting = run(session, {"x"}, inputs, {"y", "best"});
  session = Ort::Session{nullptr};
  SHOW(outlasting);
}

CASE(bad_runs_are_refused) {
  auto session = load("affine");
  auto x = tensor<float>({1, 3}, {1, 2, 3}), wide = tensor<float>({1, 4}, {1, 2, 3, 4});
  auto flat = tensor<float>({3}, {1, 2, 3}), whole = tensor<int64_t>({1, 3}, {1, 2, 3});
  auto text = strings({1, 3}, {"a", "b", "c"});
  Ort::Value null{nullptr};
  CODE(run(session, {"z"}, &x, {"y"}));
  CODE(run(session, {"x"}, &x, {"z"}));
  CODE(run(session, {"x"}, &x, {""}));
  FAILS(run(session, {"x"}, &x, {}));
  FAILS(run(session, {}, &x, {"y"}));
  for (auto bad : {&wide, &flat, &whole, &text, &null}) {
    CODE(run(session, {"x"}, bad, {"y", "best"}));
  }
  SHOW(run(session, {"x"}, &x, {"y", "best"}));
}

CASE(outputs_go_into_the_callers_memory) {
  auto session = load("affine");
  auto x = tensor<float>({2, 3}, {1, 2, 3, 4, 5, 6});
  for (size_t count : {2, 1}) {
    std::vector<float> y(4);
    Ort::Value outputs[] = {tensor_over({2, 2}, y), Ort::Value{nullptr}};
    session.Run({}, X, &x, 1, BOTH, outputs, count);
    SHOW(y);
    if (count == 2) SHOW(outputs[1]);
    outputs[0] = tensor_over({1, 2}, y);
    FAILS(session.Run({}, X, &x, 1, BOTH, outputs, count));
    outputs[0] = tensor<int64_t>({2, 2}, {});
    FAILS(session.Run({}, X, &x, 1, BOTH, outputs, count));
  }
}

CASE(memory_need_not_be_aligned) {
  auto session = load("reverse");
  float items[] = {1, 2, 3};
  alignas(4) char bytes[26];
  std::memcpy(bytes + 1, items, 12);
  int64_t len = 3;
  auto over = [&](char* start) {
    return Ort::Value::CreateTensor(cpu(), start, 12, &len, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  };
  auto x = over(bytes + 1), y = over(bytes + 14);
  session.Run({}, X, &x, 1, Y, &y, 1);
  std::memcpy(items, bytes + 14, 12);
  SHOW(std::vector<float>(items, items + 3));
}

CASE(every_element_type_passes_through) {
  Shape shape{2, 2};
  for (int type : {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16, 17, 18, 19, 20}) {
    auto session = load("identity_" + std::to_string(type));
    alignas(8) uint8_t bytes[32] = {1, 0, 1, 1, 9, 8, 7, 60, 5, 4, 3, 62};
    auto x = Ort::Value::CreateTensor(cpu(), bytes, 32, shape.data(), 2,
                                      ONNXTensorElementDataType(type));
    SHOW(run(session, {"x"}, &x, {"y"}));
  }
  auto session = load("nibbles");
  uint8_t packed[] = {0xf1, 0x37, 0x02};
  int64_t len = 5;
  auto x = Ort::Value::CreateTensor(cpu(), packed, 3, &len, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4);
  SHOW(run(session, {"x"}, &x, {"y", "z"}));
}

CASE(ranks_and_shapes_may_depend_on_the_run) {
  auto any_rank = load("any_rank"), nonzero = load("nonzero");
  for (Shape shape : {Shape{}, Shape{2}, Shape{1, 2, 1}}) {
    std::vector<float> items{1, 2};
    auto x = tensor_over(shape, items);
    SHOW(run(any_rank, {"x"}, &x, {"y"}));
  }
  auto x = tensor<bool>({4}, {true, false, false, true});
  SHOW(run(nonzero, {"x"}, &x, {"y"}));
}

CASE(strings_sequences_maps_and_optionals_run) {
  auto words = load("words"), sequence = load("sequence"), maps = load("maps");
  Ort::Value texts[] = {strings({2}, {"naïve", ""}), strings({}, {"!"})};
  SHOW(run(words, {"x", "suffix"}, texts, {"y"}));

  std::vector<Ort::Value> items;
  items.push_back(tensor<float>({2}, {1, 2}));
  Ort::Value inputs[] = {Ort::Value::CreateSequence(items), tensor<float>({1, 1}, {3})};
  auto outputs = run(sequence, {"items", "item"}, inputs, {"longer", "empty"});
  SHOW(outputs);
  SHOW(outputs[1].GetTypeInfo());
  inputs[0] = std::move(outputs[0]);
  SHOW(run(sequence, {"items", "item"}, inputs, {"longer"}));

  auto map = Ort::Value::CreateMap(strings({2}, {"c", "a"}), tensor<float>({2}, {1.5, 2.5}));
  SHOW(run(maps, {"x"}, &map, {"y"}));

  auto optional = load("optional");
  SHOW(run(optional, {"x"}, &items[0], {"has"}));
  SHOW(run(optional, {}, nullptr, {"has"}));
}

CASE(a_binding_keeps_its_values) {
  auto session = load("affine");
  Ort::IoBinding binding(session);
  SHOW(binding.GetOutputNames());
  SHOW(binding.GetOutputValues());
  std::vector<float> x{1, 2, 3}, y(2);
  binding.BindInput("x", tensor_over({1, 3}, x));
  binding.BindOutput("best", cpu());
  binding.BindOutput("y", tensor_over({1, 2}, y));
  SHOW(binding.GetOutputNames());
  for (float first : {1, 50}) {
    x[0] = first;
    binding.SynchronizeInputs();
    session.Run({}, binding);
    binding.SynchronizeOutputs();
    SHOW(y);
    SHOW(binding.GetOutputValues());
  }
  SHOW(binding.GetOutputValues()[1].GetTensorData<float>() == y.data());

  binding.ClearBoundOutputs();
  FAILS(session.Run({}, binding));
  binding.BindInput("x", tensor<float>({2, 3}, {1, 2, 3, 4, 5, 6}));
  binding.BindOutput("y", cpu());
  session.Run({}, binding);
  SHOW(binding.GetOutputValues());
  CODE(binding.BindInput("z", tensor_over({1, 3}, x)));
  binding.ClearBoundInputs();
  FAILS(session.Run({}, binding));
}

// Starts a run, and gives the count of outputs that its callback is told, or minus its error code.
static std::future<int> start(Ort::Session& session, const Ort::RunOptions& options,
                              const Ort::Value& x, Ort::Value& y) {
  auto promise = new std::promise<int>;
  auto future = promise->get_future();
  auto callback = [](void* state, OrtValue**, size_t count, OrtStatus* raw) {
    std::unique_ptr<std::promise<int>> promise(static_cast<std::promise<int>*>(state));
    Ort::Status status(raw);
    promise->set_value(status.IsOK() ? count : -status.GetErrorCode());
  };
  session.RunAsync(options, X, &x, 1, Y, &y, 1, callback, promise);
  return future;
}

CASE(asynchronous_runs_call_back) {
  auto session = load_with_two_threads("reverse");
  Ort::RunOptions options;
  std::vector<Ort::Value> inputs, outputs(20);
  std::vector<std::future<int>> counts;
  for (int at = 0; at < 19; at++) inputs.push_back(tensor<float>({2}, {float(at), 0}));
  inputs.push_back(tensor<int64_t>({1}, {0}));
  outputs[3] = tensor<float>({2}, {});
  for (int at = 0; at < 20; at++) {
    counts.push_back(start(session, options, inputs[at], outputs[at]));
  }
  for (auto& count : counts) SHOW(count.get());
  SHOW(outputs.back() == nullptr);
  outputs.pop_back();
  SHOW(outputs);
}

CASE(a_run_is_terminated) {
  auto endless = load_with_two_threads("endless"), reverse = load("reverse");
  auto x = tensor<float>({1000}, std::vector<float>(1000, 1));
  Ort::Value y{nullptr};
  Ort::RunOptions options;
  auto outcome = start(endless, options, x, y);
  // Left alone, it would take minutes. The pause only makes it likely that it has begun.
  SHOW(outcome.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout);
  options.SetTerminate();
  SHOW(outcome.get());
  CODE(reverse.Run(options, X, &x, 1, Y, 1));
  CODE(reverse.Run(options.UnsetTerminate(), X, &x, 1, Y, 1));
  options.SetTerminate();
  CODE(reverse.Run(Ort::RunOptions{nullptr}, X, &x, 1, Y, 1));
}

CASE(memory_is_given_back_on_request) {
  auto session = load("affine");
  auto x = tensor<float>({1, 3}, {1, 2, 3});
  Ort::RunOptions options;
  options.AddConfigEntry("memory.enable_memory_arena_shrinkage", "cpu:0");
  for (int round = 0; round < 2; round++) SHOW(session.Run(options, X, &x, 1, BOTH, 2));
}

CASE(eight_threads_share_a_session) {
  auto session = load_with_two_threads("affine");
  Ort::RunOptions options;
  auto work = [&](int thread) {
    std::ostringstream seen;
    for (int round = 0; round < 24; round++) {
      int64_t batch = 1 + (thread + round) % 5;
      std::vector<float> items(batch * 3);
      std::iota(items.begin(), items.end(), thread * 100 - round);
      auto x = tensor_over({batch, 3}, items);
      if (round % 4 == 0) {
        Ort::IoBinding binding(session);
        binding.BindInput("x", x);
        binding.BindOutput("y", cpu());
        session.Run(options, binding);
        seen << binding.GetOutputValues();
      } else if (round % 4 == 1) {
        Ort::Value y{nullptr};
        seen << start(session, options, x, y).get() << " " << y;
      } else {
        seen << run(session, {"x"}, &x, {"y", "best"}) << session.GetOutputNames();
      }
    }
    return seen.str();
  };
  std::vector<std::future<std::string>> threads;
  for (int at = 0; at < 8; at++) threads.push_back(std::async(std::launch::async, work, at));
  for (auto& thread : threads) SHOW(thread.get());
}
