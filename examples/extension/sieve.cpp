// A Python extension module that takes its working memory from a snugfit.Pool.

#include <Python.h>

#include <cstddef>
#include <exception>
#include <memory>
#include <snugfit/snugfit.hpp>
#include <vector>

namespace {

/// Lets other threads run Python, for they may hold the memory that a request waits for.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { PyEval_RestoreThread(state_); }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

std::size_t sieve(const std::shared_ptr<snugfit::Allocator>& pool, std::size_t below) {
  const WithoutGil released;
  const snugfit::TagScope tag("sieve");
  snugfit::MemoryResource memory = snugfit::MemoryResource::create(pool).value();
  std::pmr::vector<char> is_multiple(below, &memory);
  std::size_t primes = 0;
  for (std::size_t number = 2; number < below; ++number) {
    if (is_multiple[number]) continue;
    ++primes;
    for (std::size_t each = 2 * number; each < below; each += number) is_multiple[each] = true;
  }
  return primes;
}

PyObject* count_primes(PyObject* /*module*/, PyObject* arguments) {
  PyObject* capsule = nullptr;
  Py_ssize_t below = 0;
  if (!PyArg_ParseTuple(arguments, "On", &capsule, &below)) return nullptr;
  const auto* handle =
      static_cast<snugfit_allocator*>(PyCapsule_GetPointer(capsule, "snugfit_allocator"));
  if (handle == nullptr) return nullptr;
  try {
    return PyLong_FromSize_t(sieve(snugfit::stack_of(*handle).top, below < 0 ? 0 : below));
  } catch (const snugfit::AllocationError& refusal) {
    PyErr_SetString(PyExc_MemoryError, refusal.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

PyMethodDef methods[] = {{"count_primes", count_primes, METH_VARARGS, nullptr}, {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "_sieve", nullptr, 0, methods};

}  // namespace

PyMODINIT_FUNC PyInit__sieve() { return PyModuleDef_Init(&module); }
