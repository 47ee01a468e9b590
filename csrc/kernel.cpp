#include "kernel.h"

#include <algorithm>
#include <stdexcept>

namespace pyconv {
namespace {

template <class T>
const T& lookup(const Call& call, const std::map<std::string, T>& table, const std::string& name, const char* kind) {
  const auto entry = table.find(name);
  if (entry == table.end()) throw std::invalid_argument(call.kernel + ": missing " + kind + " '" + name + "'");
  return entry->second;
}

template <class T>
const T& attribute(const Call& call, const std::string& name, const char* expected) {
  const T* value = std::get_if<T>(&lookup(call, call.attributes, name, "attribute"));
  if (!value) throw std::invalid_argument(call.kernel + ": attribute '" + name + "' must be " + expected);
  return *value;
}

}  // namespace

DType parse_dtype(const std::string& name) {
  static constexpr const char* kNames[] = {"bool",  "uint8",   "int8",     "int16",   "int32",
                                           "int64", "float16", "bfloat16", "float32", "float64"};
  const auto found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames)) throw std::invalid_argument("unknown dtype '" + name + "'");
  return DType(found - kNames);
}

int64_t Operand::size() const {
  int64_t size = 1;
  for (int d = 0; d < rank; ++d) size *= shape[d];
  return size;
}

bool Operand::dense() const {
  int64_t expected = 1;
  for (int d = rank - 1; d >= 0; --d) {
    if (shape[d] != 1 && strides[d] != expected) return false;
    expected *= shape[d];
  }
  return true;
}

bool Operand::same_shape(const Operand& other) const {
  return std::equal(shape, shape + rank, other.shape, other.shape + other.rank);
}

const Operand& Call::tensor(const std::string& name) const { return lookup(*this, tensors, name, "tensor"); }

Operand Call::optional(const std::string& name) const { return tensors.count(name) ? tensor(name) : Operand(); }

bool Call::has(const std::string& name) const { return attributes.count(name) || scalars.count(name); }

int64_t Call::integer(const std::string& name) const { return attribute<int64_t>(*this, name, "an integer"); }

bool Call::flag(const std::string& name) const { return has(name) && integer(name) != 0; }

double Call::real(const std::string& name) const {
  if (const auto* whole = std::get_if<int64_t>(&lookup(*this, attributes, name, "attribute"))) return double(*whole);
  return attribute<double>(*this, name, "a number");
}

const std::string& Call::text(const std::string& name) const { return attribute<std::string>(*this, name, "a string"); }

const std::vector<int64_t>& Call::integers(const std::string& name) const {
  return attribute<std::vector<int64_t>>(*this, name, "a sequence of integers");
}

int Call::scalar(const std::string& name) const { return lookup(*this, scalars, name, "scalar"); }

void Call::require(bool holds, std::string_view what) const {
  if (!holds) throw std::invalid_argument(kernel + ": " + std::string(what));
}

int Call::position(const std::string& name, std::initializer_list<const char*> names) const {
  const auto found = std::find(names.begin(), names.end(), text(name));
  require(found != names.end(), "unknown " + name + " '" + text(name) + "'");
  return int(found - names.begin());
}

}  // namespace pyconv
