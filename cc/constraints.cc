#include "cc/constraints.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "cc/error.h"
#include "cc/version.h"

namespace mujoco_parity {
namespace {

using Values = std::vector<double>;

constexpr int kColumnFrictionLoss = 3, kColumnD = 4, kColumnAref = 6,
              kColumnForce = 7;

// Returns a geom's id, or ngeom plus a flex's.
int Collider([[maybe_unused]] const mjModel* m, const mjContact& c, int side) {
  const int geom = side ? c.geom2 : c.geom1;
#if mjVERSION_HEADER != 222
  if (geom < 0) return m->ngeom + c.flex[side];
#endif
  return geom;
}

void ReadContacts(const mjModel* m, const mjData* d, Values& out) {
  auto add = [&](const auto& part) {
    out.insert(out.end(), std::begin(part), std::end(part));
  };
  for (int i = 0; i < d->ncon; ++i) {
    const mjContact& c = d->contact[i];
    out.insert(out.end(), {1.0 * Collider(m, c, 0), 1.0 * Collider(m, c, 1),
                           1.0 * c.dim, c.dist, c.includemargin});
    add(c.pos);
    add(c.frame);
    add(c.friction);
    add(c.solref);
    add(c.solimp);
    add(FrictionSolref(c));
  }
}

bool IsContact(const mjModel* m, const double* row) {
  auto is_geom = [&](double id) { return id >= 0 && id < m->ngeom; };
  const double dim = row[2];
  return is_geom(row[0]) && is_geom(row[1]) &&
         (dim == 1 || dim == 3 || dim == 4 || dim == 6) &&
         std::all_of(row, row + kContactColumns,
                     [](double value) { return std::isfinite(value); });
}

void WriteContacts(const mjModel* m, mjData* d, const double* table,
                   size_t count, int columns) {
  d->ncon = 0;
  for (size_t i = 0; i < count / columns; ++i) {
    const double* row = table + i * columns;
    if (!IsContact(m, row)) continue;
    const double* next = row;
    auto take = [&](auto& part) {
      for (mjtNum& value : part) value = *next++;
    };
    mjContact c{};
    c.geom1 = *next++;
    c.geom2 = *next++;
    c.dim = *next++;
    c.dist = *next++;
    c.includemargin = *next++;
    take(c.pos);
    take(c.frame);
    take(c.friction);
    take(c.solref);
    take(c.solimp);
    CompleteContact(&c, next);
    c.exclude = c.dist >= c.includemargin;
    if (columns > kContactColumns) SetSurface(&c, row + kContactColumns);
    c.efc_address = -1;
    Guard([&] { mj_addContact(m, d, &c); });
  }
}

void WriteRigidContacts(const mjModel* m, mjData* d, const double* table,
                        size_t count) {
  std::vector<mjContact> of_flexes;
  std::copy_if(d->contact, d->contact + d->ncon, std::back_inserter(of_flexes),
               [](const mjContact& c) { return c.geom1 < 0 || c.geom2 < 0; });
  WriteContacts(m, d, table, count, kContactColumns + kSurfaceColumns);
  for (const mjContact& c : of_flexes) Guard([&] { mj_addContact(m, d, &c); });
}

// Calls visit(row, key). A key is the type, the id and the place in the block.
template <typename Visit>
void EachRow(const mjData* d, Visit visit) {
  int place = 0;
  for (int i = 0; i < d->nefc; ++i) {
    const bool same = i && d->efc_type[i] == d->efc_type[i - 1] &&
                      d->efc_id[i] == d->efc_id[i - 1];
    place = same ? place + 1 : 0;
    visit(i, (d->efc_type[i] * 0x1p24 + d->efc_id[i]) * 0x1p20 + place);
  }
}

void ReadRows(const mjData* d, Values& out) {
  out.resize(out.size() + size_t(d->nefc) * kRowColumns);
  double* next = out.data() + out.size() - size_t(d->nefc) * kRowColumns;
  EachRow(d, [&](int i, double key) {
    const double row[kRowColumns] = {
        key,         d->efc_pos[i], d->efc_margin[i], d->efc_frictionloss[i],
        d->efc_D[i], d->efc_vel[i], d->efc_aref[i],   d->efc_force[i]};
    next = std::copy_n(row, kRowColumns, next);
  });
}

// Returns the row of a sorted table that has a key, or null. Most often that is
// row `next`, which is set to the one after it.
const double* FindRow(const double* table, size_t rows, double key,
                      size_t& next) {
  if (next >= rows || table[next * kRowColumns] != key) {
    // NaN compares false, so the padding sorts last
    next = 0;
    for (size_t high = rows; next < high;) {
      const size_t middle = (next + high) / 2;
      if (table[middle * kRowColumns] < key) {
        next = middle + 1;
      } else {
        high = middle;
      }
    }
    if (next == rows || table[next * kRowColumns] != key) return nullptr;
  }
  return table + next++ * kRowColumns;
}

Field RowColumn(mjData* d, int column) {
  auto write = [=](const double* table, size_t count) {
    size_t next = 0;
    EachRow(d, [&](int i, double key) {
      const double* row = FindRow(table, count / kRowColumns, key, next);
      if (!row) return;
      const double value = row[column];
      if (!std::isfinite(value)) return;
      if (column == kColumnFrictionLoss) d->efc_frictionloss[i] = value;
      if (column == kColumnAref) d->efc_aref[i] = value;
      if (column == kColumnForce) d->efc_force[i] = value;
      if (column == kColumnD && value > 0) {
        d->efc_D[i] = value;
        d->efc_R[i] = 1 / value;
      }
    });
  };
  return {0, nullptr, write};
}

void ReadJacobianProduct(const mjModel* m, mjData* d, Values& out) {
  std::vector<mjtNum> product(d->nefc);
  Guard([&] { mj_mulJacVec(m, d, product.data(), d->qfrc_inverse); });
  out.insert(out.end(), product.begin(), product.end());
}

void ReadGradient(const mjModel* m, mjData* d, Values& out) {
  std::vector<mjtNum> residual(d->nefc), inertial(m->nv);
  mjtNum cost = 0;
  Guard([&] {
    mj_mulJacVec(m, d, residual.data(), d->qacc);
    mju_subFrom(residual.data(), d->efc_aref, d->nefc);
    UpdateConstraints(m, d, residual.data(), &cost);
    mj_mulM(m, d, inertial.data(), d->qacc);
  });
  for (int i = 0; i < m->nv; ++i) {
    inertial[i] -= d->qfrc_smooth[i];
    cost += inertial[i] * (d->qacc[i] - d->qacc_smooth[i]) / 2;
  }
  out.push_back(cost);
  for (int i = 0; i < m->nv; ++i) {
    out.push_back(inertial[i] - d->qfrc_constraint[i]);
  }
}

}  // namespace

std::optional<Field> ConstraintField(const mjModel* m, mjData* d,
                                     const std::string& name) {
  if (name == "contact") {
    return Field{0, [=](Values& out) { ReadContacts(m, d, out); },
                 [=](const double* table, size_t count) {
                   WriteContacts(m, d, table, count, kContactColumns);
                 }};
  }
  if (name == "contact_rigid") {
    return Field{0, nullptr, [=](const double* table, size_t count) {
                   WriteRigidContacts(m, d, table, count);
                 }};
  }
  if (name == "efc") return Field{0, [=](Values& out) { ReadRows(d, out); }};
  if (name == "efc_KBIP") {
    return Field{0, [=](Values& out) {
                   out.insert(out.end(), d->efc_KBIP,
                              d->efc_KBIP + 4 * d->nefc);
                 }};
  }
  if (name == "efc_J_product") {
    return Field{0, [=](Values& out) { ReadJacobianProduct(m, d, out); }};
  }
  if (name == "efc_frictionloss") return RowColumn(d, kColumnFrictionLoss);
  if (name == "efc_D") return RowColumn(d, kColumnD);
  if (name == "efc_aref") return RowColumn(d, kColumnAref);
  if (name == "efc_force") return RowColumn(d, kColumnForce);
  if (name == "gradient") {
    return Field{static_cast<size_t>(m->nv) + 1,
                 [=](Values& out) { ReadGradient(m, d, out); }};
  }
  return std::nullopt;
}

}  // namespace mujoco_parity
