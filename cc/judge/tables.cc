#include "cc/judge/tables.h"

#include <stdexcept>

#include "cc/judge/spatial.h"

namespace mujoco_parity::judge {
namespace {

// Returns the value of the geoms' <pair> if they have one, or else `mixed`.
double OrExplicit(const Model& m, const double* geoms, const Numbers& of_pairs,
                  double mixed) {
  for (size_t i = 0; i < m.pair_geom1.size(); ++i) {
    const int one = m.pair_geom1[i], two = m.pair_geom2[i];
    if ((one == geoms[0] && two == geoms[1]) ||
        (one == geoms[1] && two == geoms[0])) {
      return of_pairs[i];
    }
  }
  return mixed;
}

// That of the geom with the higher priority, or the sum if they tie.
double Adhesion(const Model& m, const Parameters& own, const double* geoms) {
  double summed = 0;
  for (const int side : {0, 1}) {
    const int geom = geoms[side], other = geoms[1 - side];
    if (m.geom_priority[geom] >= m.geom_priority[other]) {
      summed += own.geom_adhesion[geom];
    }
  }
  return OrExplicit(m, geoms, own.pair_adhesion, summed);
}

void SurfaceVelocity(const Model& m, const Parameters& own,
                     const Arrays& arrays, const double* row, double* out) {
  const Numbers& centers = arrays.Sized("geom_xpos", 3 * m.ngeom);
  const Numbers& turns = arrays.Sized("geom_xmat", 9 * m.ngeom);
  Vector linear[2], angular[2];
  for (const int side : {0, 1}) {
    const int geom = row[side];
    const double* local = &own.geom_surfacevel[6 * geom];
    linear[side] = Times(&turns[9 * geom], local);
    angular[side] = Times(&turns[9 * geom], local + 3);
    const Vector carried =
        Cross(angular[side], Minus(row + contact::kPos, &centers[3 * geom]));
    for (int i = 0; i < 3; ++i) linear[side][i] += carried[i];
  }
  const Vector slip = Minus(linear[1].data(), linear[0].data());
  const Vector spin = Minus(angular[1].data(), angular[0].data());
  out[0] = Dot(row + contact::kTangent, slip.data());
  out[1] = Dot(row + contact::kSecondTangent, slip.data());
  out[2] = Dot(row + contact::kNormal, spin.data());
}

}  // namespace

bool IsListed(const Model& m, const double* contact) {
  if (!(contact[0] >= 0 && contact[1] >= 0)) return false;
  if (std::max(contact[0], contact[1]) >= m.ngeom + m.nflex) {
    throw std::invalid_argument("a contact names a geom that the model lacks");
  }
  return true;
}

int64_t PairCode(const Model& m, const double* contact) {
  const int64_t one = contact[0], two = contact[1];
  return std::min(one, two) * m.colliders + std::max(one, two);
}

double Reach(const Model& m, const Parameters& own, const double* contact) {
  if (!m.reads_gaps) return contact[contact::kMargin];
  auto gap = [&](int id) {
    return id < m.ngeom ? own.geom_gap[id] : m.flex_gap[id - m.ngeom];
  };
  return contact[contact::kMargin] +
         OrExplicit(m, contact, own.pair_gap,
                    gap(contact[0]) + gap(contact[1]));
}

void WithSurfaces(const Model& m, const Parameters& own, const Arrays& arrays,
                  Numbers& out) {
  const Numbers& table = arrays["contact"];
  auto is_geom = [&](double id) { return id >= 0 && id < m.ngeom; };
  out.clear();
  for (size_t at = 0; at < table.size(); at += contact::kColumns) {
    const double* row = &table[at];
    double more[contact::kSurfaceColumns] = {};
    if (is_geom(row[0]) && is_geom(row[1])) {
      if (m.adhesion) more[0] = Adhesion(m, own, row);
      if (m.surfacevel) SurfaceVelocity(m, own, arrays, row, more + 1);
    }
    out.insert(out.end(), row, row + contact::kColumns);
    out.insert(out.end(), std::begin(more), std::end(more));
  }
}

std::vector<int64_t> Active(const Model& m, const Numbers& contacts,
                            const Numbers& rows, size_t row_length) {
  std::vector<int64_t> codes;
  for (size_t at = 0; at < contacts.size(); at += contact::kColumns) {
    const double* each = &contacts[at];
    if (each[contact::kDist] < each[contact::kMargin]) {
      codes.push_back(
          row::Code(m.mjCNSTR_CONTACT_FRICTIONLESS, PairCode(m, each)));
    }
  }
  for (size_t at = 0; at < rows.size(); at += row_length) {
    if (std::isnan(rows[at])) continue;
    const int type = row::Type(rows[at]);
    if (type == m.mjCNSTR_LIMIT_JOINT || type == m.mjCNSTR_LIMIT_TENDON) {
      codes.push_back(row::Code(type, row::Id(rows[at])));
    }
  }
  return codes;
}

}  // namespace mujoco_parity::judge
