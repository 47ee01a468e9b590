// What every kernel sees of a plan: its operands and attributes once, and memory on each run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#ifdef __CUDACC__
#define PYCONV_SHARED __host__ __device__
#else
#define PYCONV_SHARED
#endif
#define PYCONV_INLINE inline __attribute__((always_inline))

namespace pyconv {

constexpr int kMaxRank = 8;

enum class DType : uint8_t { Bool, UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64 };

PYCONV_SHARED constexpr int itemsize(DType dtype) { return (0x8422842111 >> 4 * int(dtype)) & 15; }
DType parse_dtype(const std::string& name);

// A strided window on one of the plan's memory slots, in elements. The executor has checked that it
// lies inside the slot; a kernel checks that the shapes of its operands agree.
struct Operand {
  int slot = -1;
  DType dtype = DType::Float32;
  int rank = 0;
  int64_t offset_bytes = 0;
  int64_t shape[kMaxRank] = {};
  int64_t strides[kMaxRank] = {};
  bool aligned = false;  // starts on a 16-byte boundary on every run

  explicit operator bool() const { return slot >= 0; }
  int64_t size() const;
  bool dense() const;  // row-major without gaps
  bool same_shape(const Operand& other) const;
};

// The first bad index or label that a run meets. The executor turns it into an IndexError.
struct Fault {
  int32_t raised;
  int32_t step;
  int64_t value;
  int64_t limit;
};

// The Fault::limit of an integer division by zero.
constexpr int64_t kDivisionByZero = -1;

// The memory of one run. All pointers are the device's own.
struct Frame {
  void* const* slots;     // this table itself is on the host
  const double* scalars;  // run-time operands: learning rates, seeds, Python numbers
  void* scratch;          // 64-byte aligned, private to the step, undefined on entry
  Fault* fault;
  int step;
  void* stream;  // on a GPU, where launches collect: see cuda/work.h

  // Null for an absent operand.
  template <class T>
  T* data(const Operand& operand) const {
    return operand ? reinterpret_cast<T*>(static_cast<char*>(slots[operand.slot]) + operand.offset_bytes) : nullptr;
  }
};

// One step of a plan, by name. A missing name throws std::invalid_argument.
class Call {
 public:
  using Attribute = std::variant<int64_t, double, std::string, std::vector<int64_t>>;

  const Operand& tensor(const std::string& name) const;
  Operand optional(const std::string& name) const;  // false if absent
  bool has(const std::string& name) const;          // an attribute or a scalar
  int64_t integer(const std::string& name) const;
  bool flag(const std::string& name) const;  // false if absent
  double real(const std::string& name) const;
  const std::string& text(const std::string& name) const;
  const std::vector<int64_t>& integers(const std::string& name) const;
  int scalar(const std::string& name) const;  // an index into Frame::scalars
  void require(bool holds, std::string_view what) const;

  // The position of a text attribute among `names`, as an enumerator.
  template <class Enum>
  Enum choice(const std::string& name, std::initializer_list<const char*> names) const {
    return Enum(position(name, names));
  }

  std::string kernel;
  std::map<std::string, Operand> tensors;
  std::map<std::string, Attribute> attributes;
  std::map<std::string, int> scalars;
  int device = -1;  // the CPU, or the index of a GPU
  int threads = 1;  // of the CPU pool; fixed for the life of the plan

  // Set by the kernel while it prepares.
  size_t scratch_bytes = 0;
  bool may_fault = false;
  bool keep_denormals = false;  // tuned CPU kernels otherwise run with denormals flushed to zero

 private:
  int position(const std::string& name, std::initializer_list<const char*> names) const;
};

// A kernel does its checks and tiling once, and returns what runs on every replay. An empty Launch
// declines the call, and the portable kernel of the same name takes it.
using Launch = std::function<void(const Frame&)>;
using Prepare = Launch (*)(Call&);

void register_kernel(const char* target, const char* name, Prepare prepare);

}  // namespace pyconv

// Registration runs at import on every machine, so it must not use the instruction set that it registers. For the
// same reason, kernels have no globals that need a constructor.
#if defined(__AVX__) && !defined(__CUDACC__)
#define PYCONV_AT_IMPORT __attribute__((constructor, target("no-avx")))
#else
#define PYCONV_AT_IMPORT __attribute__((constructor))
#endif
#define PYCONV_QUOTE_(text) #text
#define PYCONV_QUOTE(text) PYCONV_QUOTE_(text)

// Registers a kernel for the target that this file is being compiled for: PYCONV_KERNEL(copy, prepare_copy);
#define PYCONV_KERNEL(name, ...)                                                \
  PYCONV_AT_IMPORT static void register_##name() {                              \
    ::pyconv::register_kernel(PYCONV_QUOTE(PYCONV_TARGET), #name, __VA_ARGS__); \
  }                                                                             \
  static_assert(true)
