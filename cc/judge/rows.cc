#include "cc/judge/rows.h"

#include "cc/judge/solver.h"

namespace mujoco_parity::judge {

const Rows::Row* Rows::Find(const std::vector<Row>& rows, int64_t key) {
  const auto found =
      std::partition_point(rows.begin(), rows.end(),
                           [&](const Row& each) { return each.key < key; });
  return found != rows.end() && found->key == key ? &*found : nullptr;
}

// Sorts the rows by key.
void Rows::Read(const Numbers& table, size_t length,
                std::vector<Row>& rows) const {
  // engines split the rows of newer types, such as capstans, differently
  const double end = std::ldexp(m_.mjCNSTR_CONTACT_ELLIPTIC + 1, 44);
  rows.clear();
  for (size_t slot = 0; slot < table.size() / length; ++slot) {
    const double* r = &table[slot * length];
    if (!(r[row::kKey] >= 0 && r[row::kKey] < end)) continue;
    rows.push_back({int64_t(r[row::kKey]),
                    slot,
                    {r[row::kPos] - r[row::kMargin], r[row::kVel],
                     r[row::kFrictionLoss], r[row::kD], r[row::kAref],
                     r[row::kForce], fields_ > kJ ? r[row::kJacobian] : 0}});
  }
  auto before = [](const Row& one, const Row& two) {
    return one.key < two.key;
  };
  if (!std::is_sorted(rows.begin(), rows.end(), before)) {
    std::stable_sort(rows.begin(), rows.end(), before);
  }
}

void Rows::Start(const Arrays& ours, const Arrays& given, Terms& terms) {
  contacts_ = &given["contact"];
  has_forces_ = ours.Has("qfrc_constraint.given_qacc");
  Read(ours["efc"], row::kColumns, ours_);
  Read(given["efc"], row_length_, others_);
  compared_.resize(ours_.size());
  odd_.clear();
  for (size_t i = 0; i < ours_.size(); ++i) {
    const Row* theirs = Find(others_, ours_[i].key);
    if (!theirs) odd_.push_back({ours_[i].key, true});
    Compared& each = compared_[i];
    each.value = theirs ? theirs->values : Values{};
    for (int field = 0; field < fields_; ++field) {
      each.difference[field] =
          theirs ? Difference(&each.value[field], &ours_[i].values[field]) : 0;
    }
  }
  for (const Row& each : others_) {
    if (!Find(ours_, each.key) && Matters(each))
      odd_.push_back({each.key, false});
  }
  Allow(ours["efc_KBIP"], terms);
}

bool Rows::IsContact(int64_t key) const {
  return row::Type(key) >= m_.mjCNSTR_CONTACT_FRICTIONLESS;
}

// Returns the backend's contact that a row belongs to, if its table has it.
const double* Rows::ContactOf(int64_t key) const {
  const size_t at = size_t(row::Id(key)) * contact::kColumns;
  return at < contacts_->size() ? &(*contacts_)[at] : nullptr;
}

// MuJoCo drops a row whose Jacobian is empty, and a backend may keep it. If
// such a row is not in fact empty, the solver's stage shows it.
bool Rows::Matters(const Row& extra) const {
  if (IsContact(extra.key)) {
    // rows of a contact that is not listed belong to the collision's finding
    const double* contact = ContactOf(extra.key);
    if (!contact || !AllFinite(contact, contact::kColumns)) return false;
  }
  const int type = row::Type(extra.key);
  return extra.values[kVel] != 0 || !AllFinite(extra.values.data(), fields_) ||
         type == m_.mjCNSTR_LIMIT_JOINT || type == m_.mjCNSTR_FRICTION_DOF;
}

// Sets the tolerances that need no shadow.
void Rows::Allow(const Numbers& kbip, Terms& terms) {
  Values largest = {};
  for (const Row& each : ours_) {
    for (int field = 0; field < fields_; ++field) {
      largest[field] = std::max(largest[field], Size(&each.values[field]));
    }
  }
  const double tendon_speed = terms.TendonSpeed();
  // the terms of a Jacobian are unit axes, and levers up to the reach
  const double lever = Max(terms.LargestReach(), 1);
  // a solver updates its residuals in place, and they drift from its qacc
  const double drift = kDrift * rules_[kForce].table.Around(largest[kForce]);

  for (size_t i = 0; i < ours_.size(); ++i) {
    Values size, summed;
    for (int field = 0; field < kFields; ++field) {
      summed[field] = size[field] = Size(&ours_[i].values[field]);
    }
    const double damping = kbip.at(4 * ours_[i].slot + 1);
    const double impedance = kbip.at(4 * ours_[i].slot + 2);
    // D is divided by 1 - impedance, a difference of nearly equal numbers
    summed[kD] /= std::min(std::max(1e-4, 4 * (1 - impedance)), 1.0);
    const int type = row::Type(ours_[i].key);
    if (type == m_.mjCNSTR_EQUALITY || type == m_.mjCNSTR_FRICTION_TENDON ||
        type == m_.mjCNSTR_LIMIT_TENDON) {
      summed[kVel] += tendon_speed;
      summed[kAref] += tendon_speed * std::abs(damping);
    }
    summed[kJ] += lever;

    Compared& each = compared_[i];
    for (int field = 0; field < fields_; ++field) {
      const Rule& rule = rules_[field];
      const double table = rule.table.Around(size[field]);
      each.cap[field] = table + kMostNoise * largest[field];
      each.tolerance[field] = {rule.epsilons * kEpsilon * summed[field] +
                               kTiny};
      if (!rule.measured) each.tolerance[field].Allow(Allowance::kTable, table);
    }
    each.tolerance[kForce].Allow(Allowance::kSolverDrift, drift);
  }
}

void Rows::Widen(const Numbers& sample) {
  Read(sample, row::kColumns, others_);
  for (size_t i = 0; i < ours_.size(); ++i) {
    const Row* other = Find(others_, ours_[i].key);
    for (int field = 0; other && field < fields_; ++field) {
      compared_[i].tolerance[field].Widen(
          Spread(&other->values[field], &ours_[i].values[field]),
          compared_[i].cap[field]);
    }
  }
  // a limit at its very threshold comes and goes with rounding
  for (Odd& each : odd_) {
    each.excused |= (Find(others_, each.key) != nullptr) != each.ours;
  }
}

bool Rows::AtThreshold() const {
  return std::any_of(odd_.begin(), odd_.end(),
                     [](const Odd& each) { return each.excused; });
}

bool Rows::Failing() const {
  for (const Compared& each : compared_) {
    for (int field = 0; field < fields_; ++field) {
      if (each.tolerance[field].IsExceededBy(each.difference[field]))
        return true;
    }
  }
  return std::any_of(odd_.begin(), odd_.end(),
                     [](const Odd& each) { return !each.excused; });
}

void Rows::Identify(int64_t key, Excess& excess) const {
  int64_t id = row::Id(key);
  if (IsContact(key)) {
    const double* contact = ContactOf(key);
    const int64_t unknown = int64_t{m_.colliders} * m_.colliders;
    id = contact && IsListed(m_, contact) ? PairCode(m_, contact) : unknown;
  }
  excess.element = row::Code(row::Type(key), id);
  excess.column = row::Place(key);
}

void Rows::Enter(Account* accounts) const {
  for (const Odd& each : odd_) {
    if (each.excused) continue;
    Excess& excess = *accounts[0].Enter(1, kHalf);
    Identify(each.key, excess);
    excess.reference = each.ours;
    excess.value = !each.ours;
  }
  for (int field = 0; field < fields_; ++field) {
    for (size_t i = 0; i < ours_.size(); ++i) {
      const Compared& each = compared_[i];
      if (Excess* excess = accounts[1 + field].Enter(each.difference[field],
                                                     each.tolerance[field])) {
        Identify(ours_[i].key, *excess);
        excess->reference = ours_[i].values[field];
        excess->value = each.value[field];
      }
    }
  }
  // if MuJoCo has no forces to compare these with, they need only be finite
  Account& forces = accounts[1 + kForce];
  if (!has_forces_ && forces.error < kInfinity) forces.Drop();
}

}  // namespace mujoco_parity::judge
