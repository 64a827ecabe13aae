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
#include "cc/gaps.h"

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
using PyEdit = std::tuple<std::string, std::vector<size_t>, Array>;

// For fewer numbers, getting the GIL back costs more than a loop over them.
constexpr size_t kWorthTheGil = 20000;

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

Array PooledGaps(const Array& value, const std::optional<Array>& reference,
                 size_t width, double bad) {
  if (value.ndim() != 2 || !width || value.shape(1) % width ||
      (reference && reference->size() != value.size())) {
    throw std::invalid_argument("the shapes do not fit");
  }
  Array out({size_t(value.shape(0)), value.shape(1) / width});
  double* to = out.mutable_data();
  std::optional<py::gil_scoped_release> release;
  if (size_t(value.size()) > kWorthTheGil) release.emplace();
  Gaps(value.data(), reference ? reference->data() : nullptr, out.size(), width,
       bad, to);
  release.reset();
  return out;
}

Array NudgedRows(const Array& value, const std::optional<Array>& size,
                 const Array& pattern, const std::vector<size_t>& rows) {
  const size_t width = pattern.size();
  if (!value.ndim() || size_t(value.size()) != value.shape(0) * width ||
      (size && size->size() != value.size())) {
    throw std::invalid_argument("the shapes do not fit");
  }
  Array out({rows.size(), width});
  double* to = out.mutable_data();
  std::optional<py::gil_scoped_release> release;
  if (rows.size() * width > kWorthTheGil) release.emplace();
  for (const size_t row : rows) {
    if (row >= size_t(value.shape(0))) throw std::out_of_range("no such row");
    Nudge(value.data() + row * width,
          size ? size->data() + row * width : nullptr, pattern.data(), width,
          to);
    to += width;
  }
  release.reset();
  return out;
}

py::tuple Run(Evaluator& evaluator, const std::vector<PyOp>& ops, size_t states,
              size_t threads, const std::vector<PyEdit>& changes) {
  std::vector<Edit> edits;
  for (const auto& [name, columns, values] : changes) {
    if (size_t(values.size()) != states * columns.size()) {
      throw std::invalid_argument(name + " needs one row a state");
    }
    edits.push_back({name, columns, values.data()});
  }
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

  module.def("gaps", &PooledGaps);
  module.def("nudged", &NudgedRows);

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
      .def("run", &Run);
}

}  // namespace mujoco_parity
