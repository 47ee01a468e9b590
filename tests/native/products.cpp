// Compares the tuned matmul and convolutions with the portable ones, on seeded random shapes and thread counts.
// It needs no Python, so it also runs under an emulator of another processor. Usage: products TARGET ROUNDS
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>

#include "registry.h"
#include "thread_pool.h"

using namespace pyconv;

namespace {

std::mt19937 generator(0);

int64_t between(int64_t least, int64_t most) { return least + generator() % (most - least + 1); }
int64_t pick(std::initializer_list<int64_t> choices) { return choices.begin()[generator() % choices.size()]; }

// A step with its memory. Each tensor is allocated alone and exactly, so that a sanitizer sees any overrun.
class Step {
 public:
  Step(const std::string& kernel, const Call& common) : call_(common) { call_.kernel = kernel; }

  void add(const std::string& name, std::vector<int64_t> shape, bool transposed = false) {
    Operand operand;
    operand.slot = memory_.size(), operand.rank = shape.size();
    operand.dtype = name == "winners" ? DType::UInt8 : DType::Float32;
    int64_t size = 1;
    for (int i = operand.rank - 1; i >= 0; --i)
      operand.shape[i] = shape[i], operand.strides[i] = size, size *= shape[i];
    if (transposed) operand.strides[1] = 1, operand.strides[2] = shape[1];
    std::vector<char>& bytes = memory_.emplace_back(size * itemsize(operand.dtype));
    for (int64_t i = 0; i < size; ++i) {
      const float value = generator() % 4 ? float(generator()) / generator.max() - 0.4f : 0;
      name == "winners" ? void(bytes[i] = generator() % 4) : void(std::memcpy(&bytes[4 * i], &value, 4));
    }
    call_.tensors[name] = operand;
  }

  // Whether every float32 tensor ends up the same as from the portable kernel, within the promise of 1e-5.
  bool agrees(const std::string& target) const {
    const auto ours = run(target), exact = run("portable");
    for (const auto& [name, operand] : call_.tensors) {
      if (operand.dtype != DType::Float32) continue;
      const float* got = reinterpret_cast<const float*>(ours[operand.slot].data());
      const float* wanted = reinterpret_cast<const float*>(exact[operand.slot].data());
      double error = 0, norm = 1;  // a few results may cancel to almost nothing
      for (int64_t i = 0; i < operand.size(); ++i)
        error += std::pow(got[i] - wanted[i], 2), norm += std::pow(wanted[i], 2);
      if (error <= 1e-10 * norm) continue;
      std::printf("%s: %s is off by %g\n", call_.kernel.c_str(), name.c_str(), std::sqrt(error / norm));
      return false;
    }
    return true;
  }

 private:
  std::vector<std::vector<char>> run(const std::string& target) const {
    Call call = call_;
    if (target != "portable" && call.has("tile")) call.kernel.replace(0, std::strlen("conv"), "winograd");
    const Launch launch = find_kernel(target, call.kernel)(call);
    if (!launch) return run("portable");
    auto memory = memory_;
    std::vector<void*> slots;
    for (auto& bytes : memory) slots.push_back(bytes.data());
    void* scratch = operator new(call.scratch_bytes, std::align_val_t(64));
    std::memset(scratch, 0xff, call.scratch_bytes);  // NaN
    const Team team(call.threads);
    launch({slots.data(), nullptr, scratch, nullptr, 0, nullptr});
    operator delete(scratch, std::align_val_t(64));
    return memory;
  }

  Call call_;
  std::vector<std::vector<char>> memory_;
};

Call random_call() {
  Call call;
  call.threads = pick({1, 2, 3, 16});
  const char* const activations[] = {"none", "none", "relu", "relu6", "leaky_relu"};
  call.attributes = {{"activation", std::string(activations[between(0, 4)])}, {"slope", 0.1}};
  return call;
}

bool check_matmul(const std::string& target) {
  int64_t B, M, K, N;
  const auto side = [] { return between(1, pick({4, 20, 100, 1500})); };
  do B = pick({1, 1, 1, 3}), M = side(), K = side(), N = pick({side(), 16 * between(1, 60)});
  while (B * M * K * N > 2e7);
  Step step("matmul", random_call());
  step.add("a", {B, M, K}, between(0, 1)), step.add("b", {B, K, N}, between(0, 1)), step.add("c", {B, M, N});
  if (between(0, 1)) step.add("bias", {N});
  return step.agrees(target);
}

bool check_conv(const std::string& target) {
  Call call = random_call();
  const int64_t pool = pick({0, 0, 1, 1, 2}), least = pool ? 2 : 1, side = pick({1, 2, 3, 3, 5, 7});
  const bool plain = between(0, 1), depthwise = between(0, 5) == 0;
  const int64_t groups = depthwise ? between(2, 150) : pick({1, 1, 1, 1, 3, 40});
  const auto channels = [&] {
    return groups * (depthwise ? 1 : pick({between(1, pick({3, 20, 70, 400})), between(1, 12), 16 * between(1, 6)}));
  };
  int64_t N, C, K, input[2], taps[2];
  std::vector<int64_t> stride(2), padding(2), dilation(2), output(2);
  do {
    N = between(1, pick({2, 20, 100})), C = channels(), K = channels();
    for (int i = 0; i < 2; ++i) {
      input[i] = between(1, pick({6, 30, 30, 300})), taps[i] = plain ? side : between(1, 5),
      padding[i] = taps[i] == 1 && plain ? 0 : between(0, 3);
      stride[i] = plain ? 1 : between(1, 3), dilation[i] = plain ? 1 : pick({1, 1, 2, 3});
      output[i] =
          (input[i] + padding[i] + pick({0, 0, 0, 1, 3}) - (taps[i] - 1) * dilation[i] - 1 + stride[i]) / stride[i];
    }
  } while (output[0] < least || output[1] < least || N * input[0] * input[1] * (C + K) > 5e5 ||
           N * output[0] * output[1] * taps[0] * taps[1] * C / groups * K > 1e7);
  const char* const pools[] = {"none", "max", "avg"};
  call.attributes.insert({{"stride", stride}, {"padding", padding}, {"dilation", dilation}, {"output", output}});
  call.attributes.insert({{"groups", groups}, {"pool", std::string(pools[pool])}, {"skip_zeros", pick({0, 0, 1})}});
  if (plain && side > 1 && between(0, 2) == 0) call.attributes["tile"] = std::vector<int64_t>{4, 4};

  const std::vector<int64_t> x = {N, input[0], input[1], C}, w = {taps[0], taps[1], C / groups, K};
  const std::vector<int64_t> y = {N, output[0] / least, output[1] / least, K};
  Step forward("conv_forward", call), to_input("conv_input_grad", call), to_weight("conv_weight_grad", call);
  forward.add("x", x), forward.add("w", w), forward.add("y", y);
  to_input.add("dx", x), to_input.add("w", w), to_input.add("dy", y);
  to_weight.add("x", x), to_weight.add("dw", w), to_weight.add("dy", y);
  if (pool == 1) forward.add("winners", y), to_input.add("winners", y), to_weight.add("winners", y);
  if (between(0, 1)) forward.add("scale", {K}), forward.add("bias", {K}), to_weight.add("dbias", {K});
  if (between(0, 2) == 0) forward.add("residual", {N, output[0], output[1], K}), to_input.add("addend", x);
  return forward.agrees(target) && to_input.agrees(target) && to_weight.agrees(target);
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3 || !has_kernels(arguments[1])) return std::puts("usage: products TARGET ROUNDS"), 2;
  for (int round = 0; round < std::stoi(arguments[2]); ++round)
    if (!check_matmul(arguments[1]) || !check_conv(arguments[1])) return std::printf("in round %d\n", round), 1;
  std::puts("all products agree");
}
