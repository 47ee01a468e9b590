#include "registry.h"

namespace pyconv {
namespace {

auto& registry() {
  static std::map<std::string, std::map<std::string, Prepare>> kernels;
  return kernels;
}

}  // namespace

void register_kernel(const char* target, const char* name, Prepare prepare) { registry()[target][name] = prepare; }

bool has_kernels(const std::string& target) { return registry().count(target); }

Prepare find_kernel(const std::string& target, const std::string& name) {
  const auto kernels = registry().find(target);
  if (kernels == registry().end()) return nullptr;
  const auto kernel = kernels->second.find(name);
  return kernel == kernels->second.end() ? nullptr : kernel->second;
}

}  // namespace pyconv
