// Conversions between Python and the judge, for both files of bindings.
#ifndef CC_JUDGE_BINDINGS_H_
#define CC_JUDGE_BINDINGS_H_

// The module has its own libstdc++, so it must not share pybind11's state,
// exception translators included, with any other.
#define PYBIND11_COMPILER_TYPE "_mujoco_parity_judge"

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cc/judge/dense.h"
#include "cc/judge/jitter.h"

namespace mujoco_parity::judge {

namespace py = pybind11;

template <typename Type>
using Contiguous = py::array_t<Type, py::array::c_style | py::array::forcecast>;
using Array = Contiguous<double>;

inline Array ToArray(py::handle values) {
  return Array(py::reinterpret_borrow<py::object>(values));
}

template <typename Type = double>
std::vector<Type> ToVector(py::handle values) {
  const Contiguous<Type> array(py::reinterpret_borrow<py::object>(values));
  return {array.data(), array.data() + array.size()};
}

template <typename Type, typename Stored>
py::array_t<Type> FromVector(const std::vector<Stored>& values) {
  static_assert(sizeof(Type) == sizeof(Stored));
  return py::array_t<Type>(values.size(),
                           reinterpret_cast<const Type*>(values.data()));
}

// These two borrow from arrays, which they add to `kept`.
// Takes a dict of arrays with a row for each state; a table has three axes.
Batch ToBatch(py::handle arrays, py::list& kept);
// Takes what compiled.edits returns.
std::vector<Edit> ToEdits(py::handle edits, py::list& kept);

// Takes a dense.Rule.
Rule ToRule(py::handle rule);

// Takes a dict with the shape in one state of each array to move, and the
// function shadows.patterns. Both must outlive the result.
std::unique_ptr<Jitter> ToJitter(const Model& m, py::handle shapes,
                                 py::handle patterns);

// Takes a Plan and a Work of judge/plan.py; returns the parts of a ledger.
py::dict JudgePlan(py::handle plan, py::handle work, size_t threads);

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_BINDINGS_H_
