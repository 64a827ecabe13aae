#include "cc/evaluator.h"

#include <algorithm>
#include <cmath>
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
  };
#undef CALL
  const auto found = functions.find(name);
  if (found == functions.end()) {
    throw std::invalid_argument("no function mj_" + name);
  }
  return found->second;
}

// Collects one field's values, state after state.
struct Column {
  std::vector<double> values;
  std::vector<size_t> ends;
  size_t width = 0;

  void EndState() {
    width = std::max(width, values.size() - (ends.empty() ? 0 : ends.back()));
    ends.push_back(values.size());
  }

  Table Padded() && {
    if (values.size() == width * ends.size()) return {std::move(values), width};
    Table table{std::vector<double>(width * ends.size(), NAN), width};
    for (size_t i = 0, start = 0; i < ends.size(); start = ends[i++]) {
      std::copy(values.begin() + start, values.begin() + ends[i],
                table.values.begin() + i * width);
    }
    return table;
  }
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

}  // namespace

Evaluator::Evaluator(std::shared_ptr<const Model> model)
    : model_(std::move(model)), data_(nullptr, mj_deleteData) {
  mjData* data = nullptr;
  Guard([&] { data = mj_makeData(model_->get()); });
  if (!data) throw EngineError("could not allocate mjData");
  data_.reset(data);
}

std::optional<size_t> Evaluator::Size(const std::string& field) const {
  const auto found = FindField(model_->get(), data_.get(), field);
  if (!found) return std::nullopt;
  return found->size;
}

Results Evaluator::Run(const std::vector<Op>& program, size_t states) {
  const mjModel* m = model_->get();
  mjData* d = data_.get();

  // look every name up once
  std::vector<std::function<void(size_t)>> steps;
  std::vector<Column> columns;
  for (const Op& op : program) {
    if (op.kind == Op::kCall) {
      const std::function<void()> call = [=, f = FindFunction(op.name)] {
        f(m, d);
      };
      steps.push_back([call](size_t) { Guard(call); });
      continue;
    }
    const Field field = CheckedField(m, d, op);
    if (op.kind == Op::kGet) {
      steps.push_back([field, &columns, at = columns.size()](size_t) {
        field.read(columns[at].values);
      });
      columns.emplace_back().width = field.size;
      columns.back().values.reserve(field.size * states);
    } else if (op.kind == Op::kSet) {
      steps.push_back([field, &op](size_t state) {
        field.write(op.values + state * op.width, op.width);
      });
    } else {
      steps.push_back([field](size_t) {
        std::vector<double> values;
        field.read(values);
        for (double& value : values) value = static_cast<float>(value);
        field.write(values.data(), values.size());
      });
    }
  }

  Results results;
  for (size_t state = 0; state < states; ++state) {
    try {
      for (const auto& step : steps) step(state);
    } catch (const EngineError& error) {
      results.errors[state] = error.what();
      // the error may have left frames on mjData's stack
      Guard([=] { mj_resetData(m, d); });
    }
    for (Column& column : columns) column.EndState();
  }
  for (Column& column : columns) {
    results.tables.push_back(std::move(column).Padded());
  }
  return results;
}

}  // namespace mujoco_parity
