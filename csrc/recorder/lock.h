// A run releases the GIL, and no other thread may record meanwhile. The lock is taken for every call, so while no
// thread waits it is only a counter under the GIL. A thread that must wait closes a gate for the owner to open.
#pragma once

#include "objects.h"

namespace pyconv::recorder {

inline class Lock {
 public:
  void connect(py::handle gate) {
    close_ = py::object(gate.attr("acquire")).release();
    open_ = py::object(gate.attr("release")).release();
  }

  void acquire() {
    const unsigned long thread = PyThread_get_thread_ident();
    if (depth_ ? owner_ != thread : waiting_ > 0) wait();
    owner_ = thread;
    ++depth_;
  }

  void release() noexcept {
    if (--depth_ == 0 && std::exchange(closed_, false)) Py_XDECREF(PyObject_CallNoArgs(open_.ptr()));
  }

  bool is_mine() const { return depth_ && owner_ == PyThread_get_thread_ident(); }

 private:
  void wait() {
    if (!close_) throw py::type_error("import pyconv first");
    if (depth_ && !std::exchange(closed_, true)) call(close_);  // nobody holds the gate, so this returns at once
    ++waiting_;
    try {
      call(close_);
    } catch (...) {  // Ctrl-C
      --waiting_;
      throw;
    }
    --waiting_;
    closed_ = true;
  }

  py::handle close_, open_;
  unsigned long owner_ = 0;
  int depth_ = 0, waiting_ = 0;
  bool closed_ = false;
} lock;

struct Locked {
  Locked() { lock.acquire(); }
  Locked(const Locked&) = delete;
  ~Locked() { lock.release(); }
};

}  // namespace pyconv::recorder
