// The kernels of this build, by target and name.
#pragma once

#include "kernel.h"

namespace pyconv {

Prepare find_kernel(const std::string& target, const std::string& name);  // null if there is none
bool has_kernels(const std::string& target);

}  // namespace pyconv
