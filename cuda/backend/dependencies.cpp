#include "cuda/backend/dependencies.h"

#include <algorithm>

namespace pyconv::PYCONV_GPU {
namespace {

// The tensors that a kernel only reads; "in*" stands for every name that starts so. Anything not listed counts as
// written, which is always safe.
const std::map<std::string, std::vector<std::string>>& read_only_tensors() {
  static const std::map<std::string, std::vector<std::string>> table = {
      {"copy", {"x"}},
      {"map", {"in*"}},
      {"reduce", {"x"}},
      {"gather", {"x", "index*"}},
      {"matmul", {"a", "b", "bias", "gate"}},
      {"matmul_update", {"a", "b", "step*", "rates*"}},
      {"conv_forward", {"x", "w", "scale", "bias", "residual", "bound_*"}},
      {"conv_forward_stats", {"x", "w", "bias", "bound_*"}},
      {"conv_input_grad", {"dy", "winners", "w", "addend", "gate", "bound_*"}},
      {"conv_input_grad_norm",
       {"dy", "w", "addend", "x.norm", "mean.norm", "invstd.norm", "weight.norm", "bias.norm", "residual.norm",
        "bound_*"}},
      {"conv_weight_grad", {"x", "dy", "winners", "bound_*"}},
      {"conv_weight_grad_update", {"x", "dy", "winners", "step*", "rates*", "bound_*"}},
      {"pool_forward", {"x"}},
      {"pool_grad", {"dy", "winners", "gate"}},
      {"batch_norm_stats", {"x"}},
      {"batch_norm_apply", {"x", "mean", "invstd", "weight", "bias", "residual", "reach", "bound_*"}},
      {"batch_norm_grad", {"dy", "winners", "x", "mean", "invstd", "weight", "bias", "residual"}},
      {"scale_to_halves", {"x"}},
      {"softmax", {"x"}},
      {"cross_entropy", {"logits", "labels", "weight"}},
      {"linear_loss", {"x", "w", "bias", "labels", "weight", "gate"}},
      {"dropout", {"x"}},
      {"update", {"grad", "step", "rates"}},
      {"update_many", {"grad*", "step*", "rates*"}},
      {"update_rates", {"step*"}},
  };
  return table;
}

bool only_reads(const std::string& kernel, const std::string& tensor) {
  const auto row = read_only_tensors().find(kernel);
  if (row == read_only_tensors().end()) return false;
  return std::any_of(row->second.begin(), row->second.end(), [&](const std::string& name) {
    return name.back() == '*' ? tensor.compare(0, name.size() - 1, name, 0, name.size() - 1) == 0 : tensor == name;
  });
}

// The last writer of every byte, and its readers since.
class History {
 public:
  // Adds to `earlier` the nodes that this access conflicts with.
  void add(int node, const Access& access, std::vector<int>& earlier) {
    const auto end = cut({access.space, access.end});
    for (auto piece = cut({access.space, access.begin}); piece != end; ++piece) {
      Users& users = piece->second;
      earlier.push_back(users.writer);
      if (access.writes) {
        earlier.insert(earlier.end(), users.readers.begin(), users.readers.end());
        users = {node, {}};
      } else {
        users.readers.push_back(node);
      }
    }
  }

 private:
  struct Users {
    int writer = -1;
    std::vector<int> readers;
  };
  using Pieces = std::map<std::pair<int, int64_t>, Users>;  // by space and first byte

  Pieces::iterator cut(Pieces::key_type at) {
    const auto after = pieces_.upper_bound(at);
    return pieces_.emplace(at, after == pieces_.begin() ? Users{} : std::prev(after)->second).first;
  }

  Pieces pieces_;
};

}  // namespace

Access access(const Program& program, const Operand& operand, bool writes) {
  int64_t begin = operand.offset_bytes, last = 0;
  for (int dim = 0; dim < operand.rank; ++dim) last += (operand.shape[dim] - 1) * operand.strides[dim];
  int64_t end = begin + (last + 1) * itemsize(operand.dtype);
  int index = operand.slot;
  while (program.slots[index].kind == Slot::kShifted) {  // it may be anywhere in its base
    index = program.slots[index].base;
    begin = 0, end = program.slots[index].nbytes;
  }
  const Slot& slot = program.slots[index];
  if (slot.kind == Slot::kArena) return {kArenaSpace, slot.offset + begin, slot.offset + end, writes};
  return {index, begin, end, writes};
}

Access scratch_access(const Step& step) {
  const int64_t begin = step.scratch_offset;
  return {kScratchSpace, begin, begin + static_cast<int64_t>(step.scratch_bytes), true};
}

std::vector<Access> accesses(const Program& program, const Step& step) {
  std::vector<Access> list = {scratch_access(step)};
  for (const auto& [name, operand] : step.tensors) {
    list.push_back(access(program, operand, !only_reads(step.kernel, name)));
  }
  return list;
}

std::vector<std::vector<int>> find_dependencies(const std::vector<std::vector<Access>>& nodes) {
  const int count = static_cast<int>(nodes.size());
  std::vector<std::vector<int>> dependencies(count);
  std::vector<std::vector<uint64_t>> ancestors(count);  // as bit sets
  History history;
  for (int node = 0; node < count; ++node) {
    std::vector<int> earlier;
    for (const Access& access : nodes[node]) history.add(node, access, earlier);
    std::sort(earlier.rbegin(), earlier.rend());
    std::vector<uint64_t>& followed = ancestors[node];
    followed.resize(node / 64 + 1);
    for (int other : earlier) {
      if (other < 0 || other == node || (followed[other / 64] >> other % 64 & 1)) continue;
      dependencies[node].push_back(other);
      for (size_t word = 0; word < ancestors[other].size(); ++word) followed[word] |= ancestors[other][word];
      followed[other / 64] |= uint64_t{1} << other % 64;
    }
  }
  return dependencies;
}

}  // namespace pyconv::PYCONV_GPU
