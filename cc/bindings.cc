// The Python module of one build. Its only caller is
// engines/reference/evaluator.py.

#ifndef MUJOCO_PARITY_VARIANT
#define MUJOCO_PARITY_VARIANT "source"
#endif

// Each module has its own libstdc++, so it must not share pybind11's state,
// exception translators included, with any other.
#ifdef mjUSESINGLE
#define PYBIND11_COMPILER_TYPE "_mujoco_parity_f32_" MUJOCO_PARITY_VARIANT
#else
#define PYBIND11_COMPILER_TYPE "_mujoco_parity_f64_" MUJOCO_PARITY_VARIANT
#endif

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <tuple>

#include "cc/error.h"
#include "cc/evaluator.h"
#include "cc/programs.h"

#ifndef MUJOCO_PARITY_BUILD_FLAGS
#define MUJOCO_PARITY_BUILD_FLAGS "unknown"
#endif

namespace py = pybind11;

using Array = py::array_t<double, py::array::c_style | py::array::forcecast>;

// pybind11's own turns a MemoryError in the conversion into a TypeError.
template <>
struct py::detail::type_caster<Array> {
  PYBIND11_TYPE_CASTER(Array, const_name("numpy.ndarray"));

  bool load(handle source, bool /*convert*/) {
    value = Array(reinterpret_borrow<object>(source));
    return true;
  }

  static handle cast(const Array& source, return_value_policy, handle) {
    return source.inc_ref();
  }
};

namespace mujoco_parity {
namespace {

using PyOp = std::tuple<int, std::string, std::optional<Array>>;
using PyStep = std::tuple<int, std::string>;
using PyEdit = std::tuple<std::string, std::vector<size_t>, Array>;

std::shared_ptr<Model> CopyModel(const py::function& lookup) {
  return std::make_shared<Model>([&](const std::string& name, size_t count)
                                     -> std::optional<std::vector<double>> {
    const auto array = lookup(name, count).cast<std::optional<Array>>();
    if (!array) return std::nullopt;
    return std::vector<double>(array->data(), array->data() + array->size());
  });
}

Array ToArray(Table table, size_t states) {
  double* values = table.values.release();
  const py::capsule owner(
      values, [](void* pointer) { delete[] static_cast<double*>(pointer); });
  return Array({states, table.width}, values, owner);
}

// The edits borrow the arrays' numbers.
std::vector<Edit> ToEdits(const std::vector<PyEdit>& changes) {
  std::vector<Edit> edits;
  for (const auto& [name, columns, values] : changes) {
    if (values.ndim() != 2 || size_t(values.shape(1)) != columns.size() ||
        !values.shape(0)) {
      throw std::invalid_argument(name + " needs rows with a value a column");
    }
    edits.push_back({name, columns, values.data(), size_t(values.shape(0))});
  }
  return edits;
}

// Returns a capsule of a Runner. The evaluator must outlive its last call.
py::capsule Bind(Evaluator& evaluator,
                 const std::vector<std::vector<PyStep>>& steps, size_t threads,
                 const std::vector<PyEdit>& changes) {
  std::vector<std::vector<Op>> programs(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const auto& [kind, name] : steps[i]) {
      programs[i].push_back({static_cast<Op::Kind>(kind), name});
    }
  }
  struct Bound {
    std::vector<PyEdit> arrays;  // which the edits borrow
    Programs programs;
  };
  auto* bound = new Bound{
      changes, {evaluator, std::move(programs), threads, ToEdits(changes)}};
  py::capsule capsule(
      bound->programs.runner(), Runner::kCapsule, +[](PyObject* self) {
        delete static_cast<Bound*>(PyCapsule_GetContext(self));
      });
  PyCapsule_SetContext(capsule.ptr(), bound);
  return capsule;
}

py::tuple Run(Evaluator& evaluator, const std::vector<PyOp>& ops, size_t states,
              size_t threads, const std::vector<PyEdit>& changes) {
  const std::vector<Edit> edits = ToEdits(changes);
  std::vector<Op> program;
  for (const auto& [kind, name, array] : ops) {
    Op op{static_cast<Op::Kind>(kind), name};
    if (op.kind == Op::kSet) {
      if (!array || !array->ndim() || size_t(array->shape(0)) != states) {
        throw std::invalid_argument(name + " needs one row a state");
      }
      op.values = array->data();
      op.width = states ? array->size() / states : 0;
    }
    program.push_back(op);
  }

  Results results;
  {
    const py::gil_scoped_release release;
    results = evaluator.Run(program, states, threads, edits);
  }
  py::list arrays;
  for (Table& table : results.tables) {
    arrays.append(ToArray(std::move(table), states));
  }
  return py::make_tuple(arrays, results.errors);
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  module.attr("itemsize") = sizeof(mjtNum);
  module.attr("version") = mj_versionString();
  module.attr("header_version") = mjVERSION_HEADER;
  module.attr("compiler") = __VERSION__;
  module.attr("flags") = MUJOCO_PARITY_BUILD_FLAGS;
  py::register_local_exception<EngineError>(module, "EngineError",
                                            PyExc_RuntimeError);

  module.def("time_calls", &TimeCalls);

  // module_local: every build in the process has classes of these names
  py::class_<Model, std::shared_ptr<Model>>(module, "Model", py::module_local())
      .def(py::init(&CopyModel))
      .def_static("borrow", [](std::uintptr_t address) {
        return std::make_shared<Model>(*reinterpret_cast<mjModel*>(address));
      });
  py::class_<Evaluator>(module, "Evaluator", py::module_local())
      .def(py::init<std::shared_ptr<Model>>(),
           py::call_guard<py::gil_scoped_release>())
      .def("size", &Evaluator::Size)
      .def("parameter_size",
           [](const Evaluator& evaluator, const std::string& name) {
             return ParameterSize(evaluator.model(), name);
           })
      .def("run", &Run)
      .def("bind", &Bind);
}

}  // namespace mujoco_parity
