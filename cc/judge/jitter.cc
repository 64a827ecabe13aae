#include "cc/judge/jitter.h"

#include <stdexcept>

#include "cc/judge/tables.h"

namespace mujoco_parity::judge {
namespace {

bool EndsWithAny(std::string_view name,
                 std::initializer_list<std::string_view> endings) {
  return std::any_of(endings.begin(), endings.end(), [&](std::string_view end) {
    return name.size() >= end.size() &&
           name.substr(name.size() - end.size()) == end;
  });
}

// Whether any history interpolates, so that its value varies with time.
bool Interpolates(const Model& m) {
  for (const Ints* history : {&m.actuator_history, &m.sensor_history}) {
    for (size_t i = 1; i < history->size(); i += 2) {
      if ((*history)[i]) return true;
    }
  }
  return false;
}

// Factorizing adds errors of this size, which a solve then amplifies.
void MoveMass(const Model& m, const Numbers& pattern, Numbers& mass) {
  const Numbers root = Each(
      m.nv, [&](int i) { return std::sqrt(std::abs(mass[m.Diagonal(i)])); });
  for (int i = 0; i < m.nv; ++i) {
    for (int at = m.M_rowadr[i]; at <= m.Diagonal(i); ++at) {
      mass[at] += pattern[at] * (root[i] * root[m.M_colind[at]]);
    }
  }
}

// A solver's sums keep the rounding of the points that it passed through.
void MoveAcceleration(const Arrays& given, const Numbers& pattern,
                      Numbers& qacc) {
  Numbers sizes = Abs(qacc);
  for (const Name name : {Name("qacc_smooth"), Name("state.qacc_warmstart")}) {
    if (!given.Has(name)) continue;
    const Numbers& passed = given.Sized(name, qacc.size());
    for (size_t i = 0; i < qacc.size(); ++i) {
      sizes[i] = Max(sizes[i], std::abs(passed[i]));
    }
  }
  for (size_t i = 0; i < qacc.size(); ++i) qacc[i] += pattern[i] * sizes[i];
}

void MoveContact(const double* pattern, double* row) {
  const double place = Largest(row + contact::kPos, 3);
  for (int i = contact::kDist; i < contact::kColumns; ++i) {
    double size = std::abs(row[i]);
    if (i == contact::kMargin) continue;
    if (i >= contact::kPos && i < contact::kFriction) {
      size = i < contact::kNormal ? place : 1;
    }
    row[i] += pattern[i] * size;
  }
}

}  // namespace

Jitter::Jitter(const Model& m, std::vector<Input> inputs, Patterns patterns)
    : m_(m), inputs_(std::move(inputs)), make_patterns_(std::move(patterns)) {
  const bool has_history = std::any_of(
      inputs_.begin(), inputs_.end(),
      [](const Input& each) { return each.name == "state.history"; });
  for (const Input& each : inputs_) {
    scales_.push_back(ScaleOf(each.name.text(), has_history));
  }
}

// An implicit integrator asks whether a force is exactly at its limit, and a
// delay finds a sample by its exact time. Moving these would make the shadows
// jump in ordinary states, and excuse real faults.
Jitter::Scale Jitter::ScaleOf(const std::string& name, bool has_history) const {
  if (name.rfind("state.", 0) == 0) {
    const bool moves =
        EndsWithAny(name, {".qpos", ".qvel", ".act", ".ctrl", "_warmstart"}) ||
        (name == "state.time" && has_history && Interpolates(m_));
    return moves ? Scale::kItself : Scale::kExact;
  }
  if (name == "actuator_force") return Scale::kExact;
  if (name == "M") return Scale::kMass;
  if (name == "qacc") return Scale::kAcceleration;
  if (name == "contact") return Scale::kContact;
  if (name == "efc") return Scale::kRow;
  if (EndsWithAny(name, {"quat", "mat"})) return Scale::kOne;
  const bool vectors = EndsWithAny(name, {"xpos", "xipos", "xanchor", "xaxis",
                                          "com", "cdof", "cvel", "cdof_dot"});
  return vectors ? Scale::kVector : Scale::kItself;
}

const std::vector<Numbers>& Jitter::PatternsOf(int sample) const {
  if (!made_.at(sample)) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!made_[sample]) patterns_[sample] = make_patterns_(sample);
    made_[sample] = true;
  }
  return patterns_[sample];
}

void Jitter::Move(int sample, const Arrays& given, Arrays& moved) const {
  const std::vector<Numbers>& patterns = PatternsOf(sample);
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Input& input = inputs_[index];
    const Numbers& pattern = patterns.at(index);
    Numbers& values = moved.Put(input.name);
    values = given[input.name];
    const size_t size = values.size();
    if (size > pattern.size())
      throw std::length_error("a pattern is too short");
    switch (scales_[index]) {
      case Scale::kExact:
        break;
      case Scale::kItself:
        for (size_t i = 0; i < size; ++i) {
          values[i] += pattern[i] * std::abs(values[i]);
        }
        break;
      case Scale::kVector:
        for (size_t at = 0; at + 3 <= size; at += 3) {
          const double length = Size(&values[at], 3);
          for (size_t i = at; i < at + 3; ++i) values[i] += pattern[i] * length;
        }
        break;
      case Scale::kOne:
        for (size_t i = 0; i < size; ++i) values[i] += pattern[i];
        break;
      case Scale::kMass:
        given.Sized(input.name, m_.nC);
        MoveMass(m_, pattern, values);
        break;
      case Scale::kAcceleration:
        MoveAcceleration(given, pattern, values);
        break;
      case Scale::kContact:
        for (size_t at = 0; at < size; at += contact::kColumns) {
          MoveContact(&pattern[at], &values[at]);
        }
        break;
      case Scale::kRow:
        for (size_t at = 0; at < size; at += input.row_length) {
          for (size_t i = at + row::kKey + 1; i < at + input.row_length; ++i) {
            values[i] += pattern[i] * std::abs(values[i]);
          }
        }
    }
  }
}

}  // namespace mujoco_parity::judge
