#include "machine.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <set>
#include <stdexcept>
#include <thread>

#include "registry.h"

namespace pyconv {
namespace {

constexpr int kMaxThreads = 1024;

int chosen_threads = 0;
std::string chosen_set;

bool supported(const std::string& name) {
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (name == "avx2") return avx2;
  if (name == "avx512") {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  }
#endif
  return true;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

// Cores, not hyperthreads: two of those share one set of multipliers.
int usable_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    std::set<int> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &allowed)) continue;
      int first_sibling = cpu;
      std::ifstream("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list") >>
          first_sibling;
      cores.insert(first_sibling);
    }
    return int(cores.size());
  }
#endif
  return int(std::thread::hardware_concurrency());
}

double quota_of_group(const std::string& folder) {
  double quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

}  // namespace

int default_threads(const std::string& root) {
  if (const std::string text = environment("PYCONV_NUM_THREADS"); !text.empty()) {
    char* end;
    const long threads = std::strtol(text.c_str(), &end, 10);
    if (*end || threads < 1 || threads > kMaxThreads) {
      throw std::invalid_argument("PYCONV_NUM_THREADS must be a number from 1 to 1024, but is '" + text + "'");
    }
    return int(threads);
  }
  // OpenMP's variable may list a count for each level of nesting.
  const long threads = std::strtol(environment("OMP_NUM_THREADS").c_str(), nullptr, 10);
  return int(
      std::clamp<double>(threads > 0 ? threads : std::min<double>(usable_cores(), cpu_quota(root)), 1, kMaxThreads));
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const char* name : {"avx512", "avx2", "neon", "baseline", "portable"}) {
    if (has_kernels(name) && supported(name)) names.push_back(name);
  }
  return names;
}

std::string instruction_set() {
  if (chosen_set.empty()) {
    const std::string wanted = environment("PYCONV_ISA");
    set_instruction_set(wanted.empty() ? instruction_sets().front() : wanted);
  }
  return chosen_set;
}

void set_instruction_set(const std::string& name) {
  const auto names = instruction_sets();
  if (std::find(names.begin(), names.end(), name) == names.end()) {
    std::string message = "the instruction set '" + name + "' is not available; PYCONV_ISA can be:";
    for (const auto& known : names) message += " " + known;
    throw std::invalid_argument(message);
  }
  chosen_set = name;
}

int num_threads() {
  if (!chosen_threads) chosen_threads = default_threads();
  return chosen_threads;
}

void set_num_threads(int threads) {
  if (threads < 1 || threads > kMaxThreads) {
    throw std::invalid_argument("the number of threads must be from 1 to 1024, but is " + std::to_string(threads));
  }
  chosen_threads = threads;
}

double cpu_quota(const std::string& root) {
  double quota = INFINITY;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, path;
       getline(groups, id, ':') && getline(groups, controllers, ':') && getline(groups, path);) {
    // Version 2 names no controllers. A parent's quota binds too, and a container sees its own group at the top.
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      quota = std::min(quota, quota_of_group(root + "/sys/fs/cgroup/" + controllers + path));
    }
  }
  return quota;
}

}  // namespace pyconv
