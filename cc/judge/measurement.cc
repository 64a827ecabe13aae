#include "cc/judge/measurement.h"

#include <new>
#include <stdexcept>

#include "cc/judge/alignment.h"
#include "cc/judge/poses.h"
#include "cc/judge/solver.h"

namespace mujoco_parity::judge {
namespace {

// Each field of the step that forces move, and its name under other forces.
constexpr std::pair<Name, Name> kMoved[] = {{"step.qvel", "other.step.qvel"},
                                            {"step.qpos", "other.step.qpos"}};

bool IsSet(const Arrays& arrays, Name flag) {
  return arrays.Has(flag) && arrays[flag][0] > 0;
}

bool HasBalance(const Arrays& given) {
  return given.Has("M") && given.Has("qacc") && given.Has("qfrc_smooth") &&
         given.Has("qfrc_constraint");
}

// A field that is part of an array is gathered in `part`.
const Numbers& Read(const Field& field, const Arrays& arrays, Numbers& part) {
  const Numbers& values = arrays[field.array];
  if (!field.stride) return values;
  const size_t width = field.rule.per_element;
  const size_t elements = values.size() / field.stride;
  part.resize(elements * width);
  for (size_t k = 0; k < width; ++k) {
    for (size_t i = 0; i < elements; ++i) {
      part[i * width + k] = values[i * field.stride + field.first + k];
    }
  }
  return part;
}

}  // namespace

Measurement::Measurement(const Plan& plan, size_t thread)
    : plan_(plan),
      m_(*plan.model),
      thread_(thread),
      world_(m_, plan.edits),
      search_in_sensors_(SearchInSensors(m_)),
      search_in_history_(m_.nhistory) {
  for (size_t i = 0; i < m_.history_slots.size(); ++i) {
    search_in_history_[m_.history_slots[i]] =
        search_in_sensors_[m_.history_columns[i]];
  }
  for (const Field& field : plan.fields) {
    if (compared_.size() < plan.dense) {
      compared_.push_back({field, Dense(field.rule), IsCarried(field.name)});
    } else {
      table_rules_.push_back(field.rule);
    }
  }
  if (plan.contacts) contacts_.emplace(m_, world_, table_rules_.data());
  if (plan.rows) {
    rows_.emplace(m_, &table_rules_.at(std::size(Contacts::kNames)),
                  plan.row_length);
  }
  outcome_.accounts.resize(plan.fields.size());
}

const Outcome& Measurement::Judge(size_t state) {
  state_ = state;
  world_.Load(state);
  plan_.batch.Load(state, given_);
  Complete(m_, world_, given_);
  RunReference();
  Start();

  // every state gets the first sample; only one that still fails gets the rest
  Sample(0);
  outcome_.native = ShadowNatively();
  AllowForClockAndSearch();
  AllowForSolver();
  if (Failing()) {
    OfferStepOfForces();
    for (int i = 1; i < kMostSamples && Failing(); ++i) Sample(i);
    OfferAllowedContacts();
    CrossThresholds();
    DoubtImbalance();
  }
  Measure();
  Enter();
  return outcome_;
}

Dense* Measurement::Find(Name name) {
  for (Compared& each : compared_) {
    if (each.field.name == name) return &each.dense;
  }
  return nullptr;
}

bool Measurement::Failing() const {
  return (contacts_ && contacts_->Failing()) || (rows_ && rows_->Failing()) ||
         std::any_of(compared_.begin(), compared_.end(),
                     [](const Compared& each) { return each.dense.Failing(); });
}

// Returns whether MuJoCo raised an error.
bool Measurement::Call(const Program& program, size_t state,
                       const Arrays& inputs, Arrays& reads) {
  inputs_.clear();
  for (const Key& name : program.writes) {
    const Numbers& values = inputs[name];
    inputs_.push_back({values.data(), values.size()});
  }
  struct Taker {
    const Program& program;
    Arrays& reads;
  } taker{program, reads};
  auto take = [](void* pointer, size_t read, Span values) noexcept {
    const auto& [program, reads] = *static_cast<Taker*>(pointer);
    try {
      reads.Put(program.reads[read])
          .assign(values.data, values.data + values.size);
      return true;
    } catch (const std::exception&) {
      return false;
    }
  };
  Runner::Call call{thread_, program.index, state, inputs_.data(),
                    take,    &taker,        ""};
  reads.Clear();
  const Runner::Outcome outcome =
      program.runner->run(program.runner->self, &call);
  if (outcome == Runner::kNoMemory) throw std::bad_alloc();
  if (outcome == Runner::kRefused) throw std::runtime_error(call.message);
  return outcome == Runner::kFailed;
}

// Adds what staged.py derives from a record to `inputs`, and runs its program.
void Measurement::Run(const Program& program, Arrays& inputs, Arrays& results,
                      int sample) {
  inputs.Put("probe") = plan_.probe;
  inputs.Put("zero") = {0};
  const auto& writes = program.writes;
  if (std::find(writes.begin(), writes.end(), Name("surfaces")) !=
      writes.end()) {
    WithSurfaces(m_, world_, inputs, inputs.Put("surfaces"));
  }
  const Numbers& rows = inputs["efc"];
  Numbers& written = inputs.Put("rows");
  written.clear();
  for (size_t at = 0; at < rows.size(); at += plan_.row_length) {
    written.insert(written.end(), &rows[at], &rows[at] + row::kJacobian);
  }
  const size_t state = state_ + sample * plan_.batch.states;
  Assemble(Call(program, state, inputs, results), results);
}

void Measurement::RunReference() {
  if (HasBalance(given_)) {
    given_.Put("other_forces") = given_.Put("balancing") = BalancingForce(
        m_, given_.Sized("M", m_.nC), given_.Sized("qacc", m_.nv),
        given_.Sized("qfrc_smooth", m_.nv));
  }
  Run(plan_.reference, given_, ours_);
  outcome_.unstable = IsSet(ours_, "unstable");
  AddImbalance();
  // MuJoCo's own residual is not used: the discrete integrator, for example,
  // solves with a matrix other than M
  if (plan_.residuals) ours_.Put("qacc_smooth.residual").assign(m_.nv, 0);
}

// A step may integrate the forces, qfrc_smooth + qfrc_constraint, or M qacc.
// They are equal only if the solver has converged, and the difference is the
// imbalance. MJX integrates the forces, and MJWarp M qacc. MuJoCo integrates
// the forces, except in Euler's method without damping. If MuJoCo's own solve
// has no imbalance, a backend may take either step. Otherwise the two really
// differ, so MuJoCo's imbalance is added to the step of the backend's M qacc.
// It is left out where it moves qvel no more than a solver's stopping point
// may.
void Measurement::AddImbalance() {
  imbalance_ = 0;
  balanced_.Clear();
  if (!plan_.other_step.runner) return;
  const Numbers left = Imbalance(m_, given_["M"], ours_);
  if (left.empty()) return;
  Numbers& forces = given_.Put("other_forces");
  for (int i = 0; i < m_.nv; ++i) forces[i] -= left[i];
  Call(plan_.other_step, state_, given_, other_);

  const Numbers room =
      UnseenInStep(m_, ours_["qacc"], IsSet(ours_, "constrained"));
  const Numbers& with = other_.Sized("other.step.qvel", m_.nv);
  const Numbers& without = ours_.Sized("other.step.qvel", m_.nv);
  bool far = false;
  for (int i = 0; i < m_.nv; ++i)
    far |= std::abs(with[i] - without[i]) > room[i];
  if (!far) return;
  for (const auto& [name, other] : kMoved) {
    if (HasConverged(m_, ours_)) balanced_.Put(name) = ours_[other];
    ours_.Put(other) = other_[other];
  }
  imbalance_ = Largest(left);
}

// Where a solver stops within its tolerance is no fault of either engine. But
// nothing bounds what that does to the step, so a step that passes only without
// the imbalance is left in doubt.
void Measurement::DoubtImbalance() {
  for (Compared& each : compared_) {
    if (!balanced_.Has(each.field.name)) continue;
    Dense balanced = each.dense;
    balanced.Prefer(balanced_[each.field.name]);
    each.unbalanced = !balanced.Failing();
  }
}

void Measurement::Start() {
  Terms terms(m_, world_, ours_, given_);
  for (Compared& each : compared_) {
    const Field& field = each.field;
    each.unbalanced = each.crossed = false;
    each.dense.Start(Read(field, ours_, each.our_part),
                     Read(field, given_, each.their_part),
                     terms.Of(field.terms, field.bodies));
    if (each.carried && each.dense.Failing()) {
      each.dense.Prefer(Carried(m_, field.name, field.bodies, ours_, given_));
    }
  }
  for (const auto& [name, other] : kMoved) {
    Dense* dense = Find(name);
    if (dense && ours_.Has(other)) dense->Prefer(ours_[other]);
  }
  if (contacts_) contacts_->Start(ours_, given_["contact"]);
  if (rows_) rows_->Start(ours_, given_, terms);
}

// Runs the emulated shadow. After the first sample, it widens only what fails.
void Measurement::Sample(int sample) {
  moved_.Clear();
  plan_.jitter->Move(sample, given_, moved_);
  Run(plan_.emulated, moved_, other_, sample);
  if (IsSet(other_, "unstable")) return;
  // a sample that has lost or gained a row has solved another problem
  const bool same_problem = !rows_ || other_["nefc"] == ours_["nefc"];
  for (Compared& each : compared_) {
    const Field& field = each.field;
    if (!other_.Has(field.array) || (field.solved && !same_problem)) continue;
    if (!sample || each.dense.Failing())
      each.dense.Widen(Read(field, other_, parts_[0]));
  }
  if (contacts_ && (!sample || contacts_->Failing())) {
    contacts_->Widen(other_["contact"]);
  }
  if (rows_ && (!sample || rows_->Failing())) rows_->Widen(other_["efc"]);
}

// Returns whether the native shadow covers qacc.
bool Measurement::ShadowNatively() {
  if (!plan_.single.runner) return false;
  Run(plan_.single, given_, other_);
  Run(plan_.exact, given_, exact_);
  bool covers = false;
  for (Compared& each : compared_) {
    const bool agrees =
        each.dense.ShadowNatively(Read(each.field, other_, parts_[0]),
                                  Read(each.field, exact_, parts_[1]));
    covers |= agrees && each.field.name == "qacc";
  }
  return covers;
}

void Measurement::AllowForClockAndSearch() {
  Dense *sensors = Find("sensordata"), *history = Find("step.history");
  if (given_.Has("clock_shift")) {  // see alignment.exact_state
    for (Dense* each : {Find("step.time"), history, sensors}) {
      // twice: once for moving a time back to the grid, once for its rounding
      if (each)
        each->Allow(Allowance::kHistoryClock, 2 * given_["clock_shift"][0]);
    }
  }
  if (sensors) sensors->Allow(Allowance::kConvexSearch, search_in_sensors_);
  if (history) history->Allow(Allowance::kConvexSearch, search_in_history_);
}

void Measurement::AllowForSolver() {
  if (HasStoppedNear(m_, ours_, given_)) {
    Dense* force = Find("qfrc_constraint");
    for (Dense* each : {Find("qacc"), force}) {
      if (each) each->Allow(Allowance::kSolverStop, each->table());
    }
    if (force) force->Allow(Allowance::kSolverStop, ForceAtStop(m_, ours_));
  }
  if (Dense* implied = Find("qfrc_constraint.given_qacc")) {
    // a solver updates its residuals in place, and they drift from its qacc;
    // the components of one joint's force are differences of the same rows
    Numbers room = PooledBy(implied->table(), m_.dof_jntid);
    for (double& each : room) each *= kDrift;
    implied->Allow(Allowance::kSolverDrift, room);
  }

  const bool constrained = IsSet(ours_, "constrained");
  if (plan_.sensors_whole && constrained) {
    if (Dense* sensors = Find("sensordata")) {
      sensors->Allow(Allowance::kUnseenSolve,
                     UnseenInSensors(m_, sensors->reference(), true));
    }
    for (Dense* each : {Find("cacc"), Find("cfrc_ext"), Find("cfrc_int")}) {
      if (!each) continue;
      each->Allow(Allowance::kUnseenSolve,
                  m_.solver_table.Around(Largest(each->reference())));
    }
  }

  Numbers room = UnseenInStep(m_, ours_.Sized("qacc", m_.nv), constrained);
  if (!plan_.step_whole) {
    for (double& each : room) each *= kDrift;
  }
  AllowInStep(
      m_.timestep,
      plan_.step_whole ? Allowance::kUnseenSolve : Allowance::kSolverDrift,
      room, Find("step.qvel"), Find("step.qpos"));
}

// Tries a failing step against one that integrates the backend's forces, since
// MuJoCo's own step may have integrated qacc instead. Where MuJoCo's own solve
// has an imbalance, the backend's qacc stays.
void Measurement::OfferStepOfForces() {
  if (!plan_.other_step.runner) return;
  Dense *qvel = Find("step.qvel"), *qpos = Find("step.qpos");
  if (!(qvel && qvel->Failing()) && !(qpos && qpos->Failing())) return;

  const Numbers& mass = given_["M"];
  Numbers left = Imbalance(m_, mass, ours_);
  left.resize(m_.nv);
  const Numbers moved = MassSolve(m_, mass, left);
  const Numbers room =
      UnseenInStep(m_, ours_["qacc"], IsSet(ours_, "constrained"));
  for (int i = 0; i < m_.nv; ++i) {
    if (!(m_.timestep * std::abs(moved[i]) <= room[i])) return;
  }
  const Numbers& smooth = given_["qfrc_smooth"];
  const Numbers& constraint = given_.Sized("qfrc_constraint", m_.nv);
  Numbers qacc = MassSolve(
      m_, mass, Each(m_.nv, [&](int i) { return smooth[i] + constraint[i]; }));
  qacc.swap(given_.Put("qacc"));
  Run(plan_.of_forces, given_, other_);
  qacc.swap(given_.Put("qacc"));
  if (qvel) qvel->Prefer(other_["step.qvel"]);
  if (qpos) qpos->Prefer(other_["step.qpos"]);
}

// Tries the failing fields of stages that are judged whole against MuJoCo run
// on the backend's contacts, if those have passed; see judge/placed.py.
void Measurement::OfferAllowedContacts() {
  const bool failing =
      std::any_of(compared_.begin(), compared_.end(), [](const Compared& each) {
        return each.field.from_contacts && each.dense.Failing();
      });
  if (!failing || outcome_.unstable || !contacts_ || !contacts_->Searched() ||
      contacts_->Failing()) {
    return;
  }
  other_.Clear();
  plan_.placed(state_, other_);
  for (Compared& each : compared_) {
    if (!each.field.from_contacts) continue;
    each.dense.Prefer(other_[each.field.name]);
    // RK4's further passes search again, and may stop as far off
    if (m_.rk4) each.dense.Widen(other_[each.field.name]);
  }
}

// Finds a failing step that MuJoCo also takes if qpos moves within rounding.
//
// A step with further forward passes, such as RK4's, rounds the poses of each
// pass, and no shadow is given those poses. That rounding can decide whether a
// contact or a limit is active. A solver that ignores a constraint looks the
// same, so such a step is left in doubt and does not pass.
void Measurement::CrossThresholds() {
  if (!plan_.plain.runner) return;
  std::vector<std::pair<Compared*, Dense>> steps;
  for (Compared& each : compared_) {
    if (each.field.name == "step.qvel" || each.field.name == "step.qpos") {
      steps.emplace_back(&each, each.dense);
    }
  }
  auto fails = [](const auto& step) { return step.second.Failing(); };
  for (int sample = 0; sample < kMostSamples; ++sample) {
    if (std::none_of(steps.begin(), steps.end(), fails)) break;
    Numbers qpos = plan_.within_rounding(state_, sample);
    qpos.swap(given_.Put("state.qpos"));
    Run(plan_.plain, given_, other_);
    qpos.swap(given_.Put("state.qpos"));
    for (auto& [each, dense] : steps) dense.Prefer(other_[each->field.name]);
  }
  for (auto& [each, dense] : steps) each->crossed = !dense.Failing();
}

// The measures tell a solve that stopped early from a wrong problem.
void Measurement::Measure() {
  auto& measures = outcome_.measures;
  measures.clear();
  if (given_.Has("qacc_smooth.residual")) {
    const double residual = Largest(given_["qacc_smooth.residual"]);
    measures.emplace_back("smooth_residual", residual);
    measures.emplace_back("smooth_residual_relative",
                          residual / (Largest(given_["qfrc_smooth"]) + kTiny));
  }
  if (given_.Has("balancing")) {
    const Numbers& needed = given_["balancing"];
    const Numbers& force = given_.Sized("qfrc_constraint", m_.nv);
    measures.emplace_back(
        "backend_imbalance",
        Largest(Each(m_.nv, [&](int i) { return needed[i] - force[i]; })));
  }
  auto add_solve = [&](const Numbers& iterations, const Numbers& gradient,
                       const std::array<const char*, 3>& names) {
    if (!iterations.empty()) measures.emplace_back(names[0], iterations[0]);
    if (gradient.empty()) return;
    measures.emplace_back(names[1], gradient[0]);
    measures.emplace_back(names[2], Largest(&gradient[1], m_.nv));
  };
  add_solve(ours_["solver_niter"], ours_["own.gradient"],
            {"reference_iterations", "reference_cost", "reference_gradient"});
  add_solve(given_["iterations"], ours_["given.gradient"],
            {"backend_iterations", "backend_cost", "backend_gradient"});
  if (plan_.other_step.runner) {
    measures.emplace_back("reference_imbalance", imbalance_);
  }

  outcome_.ambiguous = contacts_ && contacts_->Ambiguous();
  outcome_.active = Active(m_, ours_["contact"], ours_["efc"], row::kColumns);
  outcome_.actuators.clear();
  const Numbers& forces = ours_["actuator_force"];
  for (size_t i = 0; i < forces.size(); ++i) {
    if (std::abs(forces[i]) > 0) outcome_.actuators.push_back(i);
  }
}

void Measurement::Enter() {
  std::vector<Account>& accounts = outcome_.accounts;
  for (Account& each : accounts) each = {};
  for (size_t i = 0; i < plan_.dense; ++i)
    compared_[i].dense.Enter(accounts[i]);
  if (contacts_) contacts_->Enter(&accounts[plan_.dense]);
  if (rows_) rows_->Enter(&accounts[plan_.dense + std::size(Contacts::kNames)]);

  const bool threshold = rows_ && rows_->AtThreshold();
  for (size_t i = 0; i < accounts.size(); ++i) {
    const bool dense = i < plan_.dense;
    Qualify(plan_.fields[i], threshold || (dense && compared_[i].crossed),
            dense && compared_[i].unbalanced, accounts[i]);
  }
}

// Drops what cannot be judged, and marks what is in doubt.
void Measurement::Qualify(const Field& field, bool threshold, bool unbalanced,
                          Account& account) const {
  if ((field.after_forces && outcome_.unstable) ||
      (field.after_contacts && IsSet(given_, "overflow"))) {
    account.Drop();
  }
  // the time depends on no other field
  if (!field.solved || field.name == "step.time") return;
  // nothing excuses a NaN
  if (IsSet(given_, "other_model") && account.error < kInfinity) account.Drop();
  for (Excess& each : account.excess) {
    if (each.error == kInfinity) continue;
    if (unbalanced) each.doubt = Doubt::kUnbalanced;
    if (threshold || (field.whole && outcome_.ambiguous)) {
      each.doubt = Doubt::kThreshold;
    }
    if (IsSet(given_, "disclaimed")) each.doubt = Doubt::kDisclaimed;
  }
}

}  // namespace mujoco_parity::judge
