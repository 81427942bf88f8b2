// Prints the microseconds of a `Run` on a model from `x` to `y`, both [1, 16]: with a new output
// that is then released, and into the caller's. `c_calls.py` builds it.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <chrono>
#include <iostream>

template <typename Work>
double microseconds(Work work) {
  constexpr int ROUNDS = 4001, CALLS = 50;
  std::vector<double> times;
  for (int round = 0; round < ROUNDS; round++) {
    auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < CALLS; call++) work();
    std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    times.push_back(time.count() / CALLS);
  }
  std::sort(times.begin(), times.end());
  return times[ROUNDS / 2];
}

int main(int, char** arguments) {
  Ort::Env env;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  Ort::Session session(env, arguments[1], options);

  float numbers[2][16] = {};
  const int64_t shape[] = {1, 16};
  auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  auto x = Ort::Value::CreateTensor(memory, numbers[0], 16, shape, 2);
  auto y = Ort::Value::CreateTensor(memory, numbers[1], 16, shape, 2);
  const char *input = "x", *output = "y";
  Ort::RunOptions run_options;
  auto run = [&](Ort::Value& into) { session.Run(run_options, &input, &x, 1, &output, &into, 1); };

  std::cout << microseconds([&] {
    Ort::Value fresh{nullptr};
    run(fresh);
  }) << " " << microseconds([&] { run(y); }) << "\n";
}
