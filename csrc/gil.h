// While the interpreter shuts down, CPython before 3.14 ends a daemon thread that asks for the GIL by unwinding its
// stack. Our destructors would then run without the GIL, and abort the process. Such a thread sleeps here instead.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace pyconv {

// For a call of the C API that takes the GIL, or runs Python code. Only that unwinding can come out of it.
template <class Body>
auto or_sleep_at_exit(const Body& body) {
  try {
    return body();
  } catch (...) {
    for (;;) pause();
  }
}

// Lets other Python threads run for as long as it lives.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    or_sleep_at_exit([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

}  // namespace pyconv
