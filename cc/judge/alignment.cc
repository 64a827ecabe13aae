#include "cc/judge/alignment.h"

#include "cc/judge/solver.h"
#include "cc/judge/spatial.h"
#include "cc/judge/tables.h"

namespace mujoco_parity::judge {
namespace {

constexpr double kDiverged = 1e10;  // mjMAXVAL

// Writes the arrays that function(0), ..., function(count - 1) return.
template <typename Function>
void Fill(Numbers& out, size_t count, Function function) {
  constexpr size_t kWidth = std::tuple_size_v<decltype(function(0))>;
  out.resize(count * kWidth);
  for (size_t i = 0; i < count; ++i) {
    std::copy_n(function(i).begin(), kWidth, &out[i * kWidth]);
  }
}

// Adds either form of some rotations. Returns whether it made the quaternions.
bool InBothForms(Arrays& given, Name quat, Name mat, size_t count) {
  if (given.Has(quat) && !given.Has(mat)) {
    const Numbers& quats = given.Sized(quat, 4 * count);
    Fill(given.Put(mat), count,
         [&](size_t i) { return ToMatrix(&quats[4 * i]); });
  } else if (given.Has(mat) && !given.Has(quat)) {
    const Numbers& mats = given.Sized(mat, 9 * count);
    Fill(given.Put(quat), count,
         [&](size_t i) { return ToQuaternion(&mats[9 * i]); });
    return true;
  }
  return false;
}

// A quaternion made from a matrix has lost the sign that its body's implies,
// but a weld's residual and a sensor's history depend on it.
void SignByBody(const Numbers& xquat, const Ints& bodies, const Numbers& local,
                Numbers& quats) {
  for (size_t i = 0; i < bodies.size(); ++i) {
    const Quaternion implied = Product(&xquat[4 * bodies[i]], &local[4 * i]);
    if (Dot(implied.data(), &quats[4 * i], 4) < 0) {
      for (size_t k = 4 * i; k < 4 * i + 4; ++k) quats[k] = -quats[k];
    }
  }
}

void CompleteRotations(const Model& m, const Parameters& own, Arrays& given) {
  InBothForms(given, "xquat", "xmat", m.nbody);
  const bool geoms = InBothForms(given, "geom_xquat", "geom_xmat", m.ngeom);
  const bool sites = InBothForms(given, "site_xquat", "site_xmat", m.nsite);
  if (!given.Has("xquat")) return;
  const Numbers& xquat = given.Sized("xquat", 4 * m.nbody);
  if (geoms) {
    SignByBody(xquat, m.geom_bodyid, own.geom_quat, given.Put("geom_xquat"));
  }
  if (sites) {
    SignByBody(xquat, m.site_bodyid, own.site_quat, given.Put("site_xquat"));
  }
  Numbers& inertial = given.Put("xiquat");
  Fill(inertial, m.nbody, [&](size_t i) {
    return Product(Unit(&xquat[4 * i]).data(), &own.body_iquat[4 * i]);
  });
  Fill(given.Put("ximat"), m.nbody,
       [&](size_t i) { return ToMatrix(&inertial[4 * i]); });
}

// The rows are read three times: when made, with their velocities, and with the
// forces of the backend's qacc.
void AssembleRows(Arrays& reads) {
  constexpr size_t kRead = row::kJacobian;
  const Numbers &moving = reads["efc"], &made = reads["made.efc"],
                &solved = reads["given.efc"], &product = reads["efc_J_product"];
  auto entry = [](const Numbers& values, size_t at) {
    return at < values.size() ? values[at] : NAN;
  };
  Numbers& rows = reads.Put("scratch");
  rows.resize(moving.size() / kRead * row::kColumns);
  for (size_t i = 0; i < moving.size() / kRead; ++i) {
    double* out = &rows[i * row::kColumns];
    std::copy_n(&moving[i * kRead], kRead, out);
    out[row::kFrictionLoss] = entry(made, i * kRead + row::kFrictionLoss);
    out[row::kD] = entry(made, i * kRead + row::kD);
    out[row::kForce] = entry(solved, i * kRead + row::kForce);
    out[row::kJacobian] = entry(product, i);
  }
  rows.swap(reads.Put("efc"));
}

}  // namespace

void Complete(const Model& m, const Parameters& own, Arrays& given) {
  CompleteRotations(m, own, given);
  if (2 * given["actuator_force"].size() == own.actuator_forcerange.size()) {
    // a force at its limit in float32 must be at its limit in float64 too
    Numbers& force = given.Put("actuator_force");
    for (size_t i = 0; i < own.actuator_forcerange.size(); ++i) {
      const double limit = own.actuator_forcerange[i];
      if (force[i / 2] == float(limit)) force[i / 2] = limit;
    }
  }
  if (given.Has("M") && given.Has("qacc_smooth") && given.Has("qfrc_smooth")) {
    given.Put("qacc_smooth.residual") = BalancingForce(
        m, given.Sized("M", m.nC), given.Sized("qacc_smooth", m.nv),
        given.Sized("qfrc_smooth", m.nv));
  }
  if (given.Has("qacc") && given.Has("qfrc_constraint")) {
    given.Put("qfrc_constraint.given_qacc") = given["qfrc_constraint"];
  }
}

void Assemble(bool failed, Arrays& reads) {
  AssembleRows(reads);
  if (reads.Has("after.rne")) {
    // what the backend's velocities change in the part of it that is mj_rne's
    Numbers& bias = reads.Put("qfrc_bias");
    const Numbers& before = reads.Sized("before.rne", bias.size());
    const Numbers& after = reads.Sized("after.rne", bias.size());
    for (size_t i = 0; i < bias.size(); ++i) bias[i] += after[i] - before[i];
  }
  reads.Put("qfrc_constraint.given_qacc") = reads["given.qfrc_constraint"];

  const Numbers& warnings = reads.Sized("warning", 2);
  const bool unstable = failed || warnings[0] > 0 || warnings[1] > 0 ||
                        !(Largest(reads["qacc"]) < kDiverged);
  double rows = reads.Sized("nefc", 1)[0];
  if (reads.Has("step.nefc")) rows = Max(rows, reads["step.nefc"][0]);
  reads.Put("unstable") = {double(unstable)};
  reads.Put("constrained") = {double(rows > 0)};
}

}  // namespace mujoco_parity::judge
