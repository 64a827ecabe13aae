#include "cc/judge/solver.h"

namespace mujoco_parity::judge {
namespace {

// how far a float32 solver's cost may be from the optimum: in multiples of its
// tolerance, and in epsilons of the cost
constexpr double kTolerances = 10, kCostEpsilons = 16;
constexpr double kUnseenEpsilons = 256;  // of a tree's largest acceleration

}  // namespace

Numbers BalancingForce(const Model& m, const Numbers& mass, const Numbers& qacc,
                       const Numbers& qfrc_smooth) {
  Numbers force(m.nv);
  for (int i = 0; i < m.nv; ++i) {
    for (int at = m.M_rowadr[i]; at < m.Diagonal(i); ++at) {
      force[i] += mass[at] * qacc[m.M_colind[at]];
      force[m.M_colind[at]] += mass[at] * qacc[i];
    }
    force[i] += mass[m.Diagonal(i)] * qacc[i];
  }
  for (int i = 0; i < m.nv; ++i) force[i] -= qfrc_smooth[i];
  return force;
}

// Gaussian elimination from the last dof up. Row i of M lists the ancestors of
// dof i, so an ancestor's row is the start of it and nothing fills in.
Numbers MassSolve(const Model& m, Numbers mass, Numbers forces) {
  for (int i = m.nv - 1; i >= 0; --i) {
    const int first = m.M_rowadr[i];
    for (int at = first; at < m.Diagonal(i); ++at) {
      const int ancestor = m.M_colind[at];
      const double factor = mass[at] / mass[m.Diagonal(i)];
      for (int k = 0; k < m.M_rownnz[ancestor]; ++k) {
        mass[m.M_rowadr[ancestor] + k] -= factor * mass[first + k];
      }
      forces[ancestor] -= factor * forces[i];
    }
  }
  for (int i = 0; i < m.nv; ++i) {
    for (int at = m.M_rowadr[i]; at < m.Diagonal(i); ++at) {
      forces[i] -= mass[at] * forces[m.M_colind[at]];
    }
    forces[i] /= mass[m.Diagonal(i)];
  }
  return forces;
}

Numbers Imbalance(const Model& m, const Numbers& mass, const Arrays& solved) {
  const Numbers& smooth = solved.Sized("qfrc_smooth", m.nv);
  const Numbers& constraint = solved.Sized("qfrc_constraint", m.nv);
  Numbers left = BalancingForce(m, mass, solved.Sized("qacc", m.nv), smooth);
  double largest = 0;
  for (int i = 0; i < m.nv; ++i) {
    left[i] -= constraint[i];
    largest = Max(largest, std::abs(smooth[i]) + std::abs(constraint[i]));
  }
  return Largest(left) > kEpsilon * largest ? left : Numbers();
}

bool HasConverged(const Model& m, const Arrays& ours) {
  return ours.Sized("solver_niter", 1)[0] < m.iterations &&
         m.tolerance <= kFloat32Tolerance;
}

// Let a and g be the backend's qacc and the cost's gradient there, and a' and
// g' the reference's. The cost is convex, so (a - a') . (g - g') / 2 is a
// squared distance. If the reference converged, it is the backend's extra cost.
bool HasStoppedNear(const Model& m, const Arrays& ours, const Arrays& given) {
  if (!ours.Has("given.gradient")) return false;
  // each holds the cost, and then its gradient
  const Numbers& at_ours = ours.Sized("own.gradient", 1 + m.nv);
  const Numbers& at_theirs = ours.Sized("given.gradient", 1 + m.nv);
  const Numbers& our_qacc = ours.Sized("qacc", m.nv);
  const Numbers& their_qacc = given.Sized("qacc", m.nv);
  double product = 0;
  for (int i = 0; i < m.nv; ++i) {
    product +=
        (their_qacc[i] - our_qacc[i]) * (at_theirs[1 + i] - at_ours[1 + i]);
  }
  const double tolerance = std::max(m.tolerance, kFloat32Tolerance);
  const double allowed = kTolerances * tolerance * m.meaninertia * m.nv +
                         kCostEpsilons * kEpsilon * std::abs(at_ours[0]);
  return ours.Sized("nefc", 1)[0] > 0 && std::abs(product) / 2 <= allowed;
}

Numbers ForceAtStop(const Model& m, const Arrays& ours) {
  const Numbers& mass = ours.Sized("M", m.nC);
  return Each(m.nv, [&](int i) {
    return m.solver_table.absolute * mass[m.Diagonal(i)];
  });
}

Numbers UnseenInStep(const Model& m, const Numbers& qacc, bool constrained) {
  const Numbers largest = PooledBy(Abs(qacc), m.dof_treeid);
  return Each(m.nv, [&](int i) {
    const double stopping = m.solver_table.Around(qacc[i]) * constrained;
    return m.timestep * (stopping + kUnseenEpsilons * kEpsilon * largest[i]);
  });
}

Numbers UnseenInSensors(const Model& m, const Numbers& sensordata,
                        bool constrained) {
  const Numbers size = PooledBy(Abs(sensordata), m.sensor_of);
  return Each(m.nsensordata, [&](int i) {
    const bool late = m.sensor_needstage[m.sensor_of[i]] == m.mjSTAGE_ACC;
    return m.solver_table.Around(size[i]) * (late && constrained);
  });
}

void AllowInStep(double timestep, Allowance allowance, const Numbers& room,
                 Dense* qvel, Dense* qpos) {
  if (qvel) qvel->Allow(allowance, room);
  if (qpos) qpos->Allow(allowance, timestep * Largest(room));
}

}  // namespace mujoco_parity::judge
