// A shared library that is opened at run time, for the life of the process.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace pyconv {

class Library {
 public:
  Library(const std::string& title, const std::string& path)
      : title_(title), path_(path), handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (!handle_) throw std::runtime_error(title + " could not be loaded: " + dlerror());
  }

  template <class Function>
  void find(Function& function, const char* name) const {
    function = reinterpret_cast<Function>(dlsym(handle_, name));
    if (!function) throw std::runtime_error(path_ + " has no " + name + "; install a newer " + title_);
  }

 private:
  std::string title_, path_;
  void* handle_;
};

}  // namespace pyconv
