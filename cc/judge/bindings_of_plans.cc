// Reads a plan of judge/plan.py, and judges it without Python's lock.

#include <deque>

#include "cc/judge/bindings.h"
#include "cc/judge/ledger.h"

namespace mujoco_parity::judge {
namespace {

// Runs one program of a python_evaluator.Evaluator, which takes one thread.
class PythonRunner {
 public:
  PythonRunner(py::handle function, size_t writes)
      : function_(function), writes_(writes) {}

  const Runner* get() const { return &runner_; }

 private:
  // It is in the judge's own module, so its exceptions may pass.
  static Runner::Outcome Run(void* pointer, Runner::Call* call) {
    auto& self = *static_cast<PythonRunner*>(pointer);
    const py::gil_scoped_acquire lock;
    py::list inputs;
    for (size_t i = 0; i < self.writes_; ++i) {
      inputs.append(Array(call->inputs[i].size, call->inputs[i].data));
    }
    const py::tuple result = self.function_(call->program, call->state, inputs);
    size_t read = 0;
    for (const py::handle each : result[0]) {
      const Array values = ToArray(each);
      if (!call->take(call->taker, read++,
                      {values.data(), size_t(values.size())})) {
        return Runner::kNoMemory;
      }
    }
    return result[1].cast<bool>() ? Runner::kFailed : Runner::kDone;
  }

  const py::handle function_;
  const size_t writes_;
  const Runner runner_{this, Run};
};

std::vector<Key> ToKeys(py::handle names) {
  std::vector<Key> keys;
  for (const py::handle name : names)
    keys.emplace_back(name.cast<std::string>());
  return keys;
}

// Takes an evaluator.Program, or None.
Program ToProgram(py::handle program, std::deque<PythonRunner>& in_python) {
  if (program.is_none()) return {};
  Program result{nullptr, program.attr("place").cast<size_t>(),
                 ToKeys(program.attr("writes")), ToKeys(program.attr("reads"))};
  const py::object runner = program.attr("runner");
  if (PyCapsule_IsValid(runner.ptr(), Runner::kCapsule)) {
    result.runner = static_cast<const Runner*>(
        PyCapsule_GetPointer(runner.ptr(), Runner::kCapsule));
  } else {
    result.runner = in_python.emplace_back(runner, result.writes.size()).get();
  }
  return result;
}

Field ToField(py::handle field) {
  auto flag = [&](const char* name) { return field.attr(name).cast<bool>(); };
  return {field.attr("name").cast<std::string>(),
          ToRule(field.attr("rule")),
          flag("after_forces"),
          flag("after_contacts"),
          flag("solved"),
          flag("whole"),
          field.attr("array").cast<std::string>(),
          field.attr("stride").cast<size_t>(),
          field.attr("first").cast<size_t>(),
          Terms::Find(field.attr("terms").cast<std::string>()),
          ToVector<int>(field.attr("bodies")),
          flag("from_contacts")};
}

void ReadFields(py::handle from, Plan& plan) {
  for (const char* group : {"dense", "contacts", "rows"}) {
    for (const py::handle each : from.attr(group)) {
      plan.fields.push_back(ToField(each));
    }
  }
  plan.dense = py::len(from.attr("dense"));
  plan.contacts = py::len(from.attr("contacts"));
  plan.rows = py::len(from.attr("rows"));
  plan.residuals = from.attr("residuals").cast<bool>();
  plan.sensors_whole = from.attr("whole").contains("sensors");
  plan.step_whole = from.attr("whole").contains("integrator");
  for (const Batch::Column& column : plan.batch.columns) {
    if (column.name == "efc") plan.row_length = column.row_length;
  }
}

void ReadCallbacks(py::handle work, Plan& plan) {
  plan.within_rounding = [work](size_t state, int sample) {
    const py::gil_scoped_acquire lock;
    return ToVector(work.attr("within_rounding")(state, sample));
  };
  plan.placed = [work](size_t state, Arrays& reached) {
    const py::gil_scoped_acquire lock;
    for (const auto [name, values] : py::dict(work.attr("placed")(state))) {
      reached.Put(Key(name.cast<std::string>())) = ToVector(values);
    }
  };
}

py::dict FromLedger(const Ledger& ledger) {
  using namespace py::literals;
  auto listed = [](const std::set<int64_t>& codes) {
    return FromVector<int64_t>(
        std::vector<int64_t>(codes.begin(), codes.end()));
  };
  py::list excess;
  for (const auto& each : ledger.excess)
    excess.append(FromVector<Excess>(each));
  return py::dict("errors"_a = FromVector<float>(ledger.errors),
                  "allowances"_a = FromVector<int8_t>(ledger.allowances),
                  "excess"_a = excess,
                  "native"_a = FromVector<bool>(ledger.native),
                  "ambiguous"_a = FromVector<bool>(ledger.ambiguous),
                  "unstable"_a = FromVector<bool>(ledger.unstable),
                  "measure_names"_a = ledger.measure_names,
                  "measures"_a = FromVector<double>(ledger.measures),
                  "active"_a = listed(ledger.active),
                  "actuators"_a = listed(ledger.actuators));
}

}  // namespace

Batch ToBatch(py::handle arrays, py::list& kept) {
  Batch batch;
  for (const auto [key, given] : py::reinterpret_borrow<py::dict>(arrays)) {
    const std::string name = key.cast<std::string>();
    const auto values = py::reinterpret_borrow<py::object>(given);
    const bool single = py::isinstance<py::array_t<float>>(values);
    const py::array array =
        single ? py::array(Contiguous<float>(values)) : Array(values);
    kept.append(array);
    if (batch.columns.empty()) batch.states = py::len(array);
    const size_t length = array.ndim() == 3 ? array.shape(2) : 0;
    if (py::len(array) != batch.states ||
        (name == "contact" && length != contact::kColumns) ||
        (name == "efc" && length != row::kJacobian &&
         length != row::kColumns)) {
      throw std::invalid_argument(name + " has the wrong shape");
    }
    const size_t width = batch.states ? array.size() / batch.states : 0;
    batch.columns.push_back({name, array.data(), single, width, length});
  }
  return batch;
}

std::vector<Edit> ToEdits(py::handle edits, py::list& kept) {
  std::vector<Edit> result;
  for (const py::handle each : edits) {
    const auto parts = py::reinterpret_borrow<py::tuple>(each);
    const Array values = ToArray(parts[2]);
    kept.append(values);
    const Edit& edit = result.emplace_back(
        Edit{parts[0].cast<std::string>(), ToVector<size_t>(parts[1]),
             values.data(), py::len(values)});
    if (!edit.rows ||
        size_t(values.size()) != edit.rows * edit.columns.size()) {
      throw std::invalid_argument(edit.name + " needs a value for each column");
    }
  }
  return result;
}

Rule ToRule(py::handle rule) {
  const Numbers table = ToVector(rule.attr("table"));
  const size_t per_element = rule.attr("per_element").cast<size_t>();
  if (!per_element) throw std::invalid_argument("an element has no numbers");
  return {{table.at(0), table.at(1)},
          rule.attr("epsilons").cast<double>(),
          per_element,
          rule.attr("measured").cast<bool>(),
          ToVector<int>(rule.attr("quaternions"))};
}

std::unique_ptr<Jitter> ToJitter(const Model& m, py::handle shapes,
                                 py::handle patterns) {
  std::vector<Jitter::Input> inputs;
  for (const auto [name, value] : py::reinterpret_borrow<py::dict>(shapes)) {
    const auto shape = ToVector<size_t>(value);
    inputs.push_back(
        {name.cast<std::string>(), shape.size() > 1 ? shape[1] : 0});
  }
  return std::make_unique<Jitter>(m, std::move(inputs), [=](int sample) {
    const py::gil_scoped_acquire lock;
    std::vector<Numbers> result;
    for (const py::handle each : patterns(shapes, sample)) {
      result.push_back(ToVector(each));
    }
    return result;
  });
}

py::dict JudgePlan(py::handle from, py::handle work, size_t threads) {
  py::list kept;
  Plan plan;
  plan.model = from.attr("model").cast<std::shared_ptr<Model>>();
  plan.edits = ToEdits(work.attr("edits"), kept);
  plan.batch = ToBatch(work.attr("arrays"), kept);
  plan.probe = ToVector(from.attr("probe"));
  const py::object moved = work.attr("moved"), patterns = work.attr("patterns");
  plan.jitter = ToJitter(*plan.model, moved, patterns);
  ReadFields(from, plan);
  ReadCallbacks(work, plan);

  std::deque<PythonRunner> in_python;
  auto program = [&](const char* name) {
    return ToProgram(work.attr("programs").attr("get")(name), in_python);
  };
  plan.reference = program("reference");
  plan.other_step = program("other_step");
  plan.of_forces = program("of_forces");
  plan.plain = program("plain");
  plan.emulated = program("emulated");
  plan.single = program("single");
  plan.exact = program("exact");

  Ledger ledger;
  {
    const py::gil_scoped_release release;
    ledger = JudgeAll(plan, in_python.empty() ? threads : 1, [] {
      const py::gil_scoped_acquire lock;
      if (PyErr_CheckSignals()) throw py::error_already_set();
    });
  }
  return FromLedger(ledger);
}

}  // namespace mujoco_parity::judge
