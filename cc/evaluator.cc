#include "cc/evaluator.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <stdexcept>

#include "cc/error.h"
#include "cc/fields.h"
#include "cc/version.h"

namespace mujoco_parity {
namespace {

using Function = void (*)(const mjModel*, mjData*);

Function FindFunction(const std::string& name) {
#define CALL(name)   \
  {                  \
    #name, mj_##name \
  }
  static const std::map<std::string, Function> functions = {
      CALL(resetData),         CALL(kinematics),     CALL(comPos),
      CALL(camlight),          {"flex", MakeFlexes}, CALL(tendon),
      CALL(transmission),      {"makeM", MakeMass},  CALL(factorM),
      CALL(collision),         CALL(makeConstraint), {"island", MakeIslands},
      CALL(projectConstraint), CALL(fwdVelocity),    CALL(fwdActuation),
      CALL(fwdAcceleration),   CALL(fwdConstraint),  CALL(sensorPos),
      CALL(sensorVel),         CALL(sensorAcc),      {"Euler", Euler},
      {"implicit", Implicit},  CALL(forward),        {"step", Step},
      CALL(passive),           CALL(subtreeVel),     CALL(rnePostConstraint),
      CALL(energyPos),         CALL(energyVel),
  };
#undef CALL
  const auto found = functions.find(name);
  if (found == functions.end()) {
    throw std::invalid_argument("no function mj_" + name);
  }
  return found->second;
}

// Collects one field's values. Threads may write different states.
class Column {
 public:
  Column(size_t width, size_t states)
      : table_{std::unique_ptr<double[]>(new double[width * states]), width},
        ragged_(width ? 0 : states) {}

  // No values, from a state that failed, become NaN.
  void Put(size_t state, const std::vector<double>& values) {
    if (!ragged_.empty()) {
      ragged_[state] = values;
    } else {
      Fill(state, values);
    }
  }

  Table Padded() && {
    for (const auto& row : ragged_) {
      table_.width = std::max(table_.width, row.size());
    }
    if (!ragged_.empty()) {
      table_.values.reset(new double[table_.width * ragged_.size()]);
    }
    for (size_t i = 0; i < ragged_.size(); ++i) Fill(i, ragged_[i]);
    return std::move(table_);
  }

 private:
  void Fill(size_t state, const std::vector<double>& values) {
    double* row = table_.values.get() + state * table_.width;
    std::fill(std::copy(values.begin(), values.end(), row), row + table_.width,
              NAN);
  }

  Table table_;
  std::vector<std::vector<double>> ragged_;
};

Field CheckedField(const mjModel* m, mjData* d, const Op& op) {
  const auto field = FindField(m, d, op.name);
  if (!field || (op.kind != Op::kSet && !field->read) ||
      (op.kind != Op::kGet && !field->write)) {
    throw std::invalid_argument("cannot access " + op.name);
  }
  if (op.kind == Op::kSet && field->size && op.width != field->size) {
    throw std::invalid_argument(op.name + " takes " +
                                std::to_string(field->size) + " values, not " +
                                std::to_string(op.width));
  }
  return *field;
}

// Runs the program for the states [begin, end) on one mjData.
std::map<size_t, std::string> RunStates(const World& world, mjData* d,
                                        const std::vector<Op>& program,
                                        size_t begin, size_t end,
                                        std::vector<Column>& columns) {
  const mjModel* m = world.get();
  // look every name up once
  std::vector<std::function<void(size_t)>> steps;
  std::vector<double> scratch;
  size_t read = 0;
  for (const Op& op : program) {
    if (op.kind == Op::kCall) {
      const std::function<void()> call = [=, f = FindFunction(op.name)] {
        f(m, d);
      };
      steps.push_back([call](size_t) { Guard(call); });
      continue;
    }
    steps.push_back([&, field = CheckedField(m, d, op)](size_t state) {
      if (op.kind == Op::kSet) {
        return field.write(op.values + state * op.width, op.width);
      }
      scratch.clear();
      field.read(scratch);
      if (op.kind == Op::kGet) return columns[read++].Put(state, scratch);
      for (double& value : scratch) value = static_cast<float>(value);
      field.write(scratch.data(), scratch.size());
    });
  }

  std::map<size_t, std::string> errors;
  for (size_t state = begin; state < end; ++state) {
    read = 0;
    world.Load(state);
    try {
      for (const auto& step : steps) step(state);
    } catch (const EngineError& error) {
      errors[state] = error.what();
      while (read < columns.size()) columns[read++].Put(state, {});
      // the error may have left frames on mjData's stack
      Guard([=] { mj_resetData(m, d); });
    }
  }
  return errors;
}

}  // namespace

Evaluator::Evaluator(std::shared_ptr<const Model> model)
    : model_(std::move(model)) {
  AddData();
}

void Evaluator::AddData() {
  mjData* data = nullptr;
  Guard([&] { data = mj_makeData(model_->get()); });
  if (!data) throw EngineError("could not allocate mjData");
  data_.emplace_back(data, mj_deleteData);
}

std::optional<size_t> Evaluator::Size(const std::string& field) const {
  const auto found = FindField(model_->get(), data_[0].get(), field);
  if (!found) return std::nullopt;
  return found->size;
}

Results Evaluator::Run(const std::vector<Op>& program, size_t states,
                       size_t threads, const std::vector<Edit>& edits) {
  const mjModel* m = model_->get();
  std::vector<Column> columns;
  for (const Op& op : program) {
    if (op.kind != Op::kGet) continue;
    columns.emplace_back(CheckedField(m, data_[0].get(), op).size, states);
  }

  threads = std::max<size_t>(std::min(threads, states), 1);
  while (data_.size() < threads) AddData();
  std::vector<std::future<std::map<size_t, std::string>>> parts;
  for (size_t i = 0; i < threads; ++i) {
    // the first part runs on this thread, when its result is asked for
    parts.push_back(
        std::async(i ? std::launch::async : std::launch::deferred, [&, i] {
          return RunStates(World(m, edits), data_[i].get(), program,
                           states * i / threads, states * (i + 1) / threads,
                           columns);
        }));
  }

  Results results;
  for (auto& part : parts) results.errors.merge(part.get());
  for (Column& column : columns) {
    results.tables.push_back(std::move(column).Padded());
  }
  return results;
}

}  // namespace mujoco_parity
