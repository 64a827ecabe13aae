#include "cc/routine.h"

#include <cmath>
#include <map>
#include <stdexcept>

#include "cc/error.h"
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

}  // namespace

Field FieldOf(const mjModel* m, mjData* d, const Op& op) {
  const auto field = FindField(m, d, op.name);
  if (!field || (op.kind != Op::kSet && !field->read) ||
      (op.kind != Op::kGet && !field->write)) {
    throw std::invalid_argument("cannot access " + op.name);
  }
  return *field;
}

Routine::Routine(const mjModel* m, mjData* d, const std::vector<Op>& program)
    : m_(m), d_(d) {
  for (const Op& op : program) {
    Step& step = steps_.emplace_back(Step{op.kind, op.name});
    if (op.kind == Op::kCall) {
      step.call = [=, function = FindFunction(op.name)] { function(m, d); };
    } else {
      step.field = FieldOf(m, d, op);
    }
    if (op.kind == Op::kGet) sizes_.push_back(step.field.size);
  }
}

std::optional<std::string> Routine::Run(const Span* inputs, const Take& take) {
  size_t read = 0;
  try {
    for (const auto& [kind, name, call, field] : steps_) {
      switch (kind) {
        case Op::kCall:
          Guard(call);
          break;
        case Op::kGet:
          if (field.in_place) {
            take(read++, {field.in_place, field.size});
            break;
          }
          scratch_.clear();
          field.read(scratch_);
          take(read++, {scratch_.data(), scratch_.size()});
          break;
        case Op::kSet:
          if (field.size && inputs->size != field.size) {
            throw std::invalid_argument(
                name + " takes " + std::to_string(field.size) +
                " values, not " + std::to_string(inputs->size));
          }
          field.write(inputs->data, inputs->size);
          ++inputs;
          break;
        case Op::kRound:
          scratch_.clear();
          field.read(scratch_);
          for (double& value : scratch_) value = static_cast<float>(value);
          field.write(scratch_.data(), scratch_.size());
      }
    }
  } catch (const EngineError& error) {
    for (; read < sizes_.size(); ++read) {
      scratch_.assign(sizes_[read], NAN);
      take(read, {scratch_.data(), scratch_.size()});
    }
    // the error may have left frames on mjData's stack
    Guard([this] { mj_resetData(m_, d_); });
    return error.what();
  }
  return std::nullopt;
}

}  // namespace mujoco_parity
