// What this machine offers the CPU kernels, and what the user has chosen of it. Plans read both when they are built.
#pragma once

#include <string>
#include <vector>

namespace pyconv {

std::vector<std::string> instruction_sets();  // built in and supported, best first
std::string instruction_set();
void set_instruction_set(const std::string& name);

int default_threads(const std::string& root = "");
int num_threads();
void set_num_threads(int threads);

// The tightest CPU quota of this process's control groups, in CPUs; infinite if there is none. `root` stands
// for "/", in tests.
double cpu_quota(const std::string& root);

}  // namespace pyconv
