// The functions of version.h for MuJoCo 2.2.2. Only version.h includes this.
#ifndef CC_LEGACY_H_
#define CC_LEGACY_H_

#include <cstdio>
#include <cstdlib>

#define PARITY_SIZES MJMODEL_INTS

namespace mujoco_parity {

template <Handler handle>
void InstallHandler() {
  mju_user_warning = [](const char* text) { handle(false, text); };
  mju_user_error = [](const char* text) {
    handle(true, text);
    std::fprintf(stderr, "MuJoCo error outside Guard: %s\n", text);
    std::abort();
  };
}

template <typename Visit>
void VisitSettings(mjModel* m, Visit visit) {
  visit("stat.meaninertia", &m->stat.meaninertia, 1);
#define X(type, name) visit("opt." #name, &m->opt.name, 1);
  MJOPTION_SCALARS
#undef X
#define X(name, count) visit("opt." #name, m->opt.name, count);
  MJOPTION_VECTORS
#undef X
}

inline void MakeMass(const mjModel* m, mjData* d) { mj_crb(m, d); }

// 2.2.2 has neither flexes nor islands.
inline void MakeFlexes(const mjModel*, mjData*) {}
inline void MakeIslands(const mjModel*, mjData*) {}

// 2.2.2 ignores this later flag and always integrates damping implicitly.
inline constexpr int kDisableEulerDamp = 1 << 15;

inline void Euler(const mjModel* m, mjData* d) {
  static thread_local std::vector<mjtNum> zeros;
  mjModel undamped = *m;
  if (m->opt.disableflags & kDisableEulerDamp) {
    zeros.resize(m->nv);
    undamped.dof_damping = zeros.data();
  }
  mj_Euler(&undamped, d);
}

// mj_implicit is not public yet; mj_step2 solves again and then calls it.
inline void Implicit(const mjModel* m, mjData* d) { mj_step2(m, d); }

inline void Step(const mjModel* m, mjData* d) {
  if (m->opt.integrator != mjINT_EULER) return mj_step(m, d);
  mj_checkPos(m, d);
  mj_checkVel(m, d);
  mj_forward(m, d);
  mj_checkAcc(m, d);
  Euler(m, d);
}

inline void UpdateConstraints(const mjModel* m, mjData* d, const mjtNum* jar,
                              mjtNum* cost) {
  mj_constraintUpdate(m, d, jar, cost, 0);
}

inline int SolverIterations(const mjData* d) { return d->solver_iter; }

// qM runs from the diagonal to the root and keeps the zeros of simple dofs.
inline std::vector<mjtNum*> MassEntries(const mjModel* m, mjData* d) {
  std::vector<mjtNum*> entries;
  for (int i = 0; i < m->nv; ++i) {
    int count = 1;
    if (!m->dof_simplenum[i]) {
      for (int j = m->dof_parentid[i]; j >= 0; j = m->dof_parentid[j]) ++count;
    }
    while (count--) entries.push_back(d->qM + m->dof_Madr[i] + count);
  }
  return entries;
}

inline Matrix TendonJacobian(const mjModel* m, mjData* d) {
  return {m->ntendon, d->ten_J, d->ten_J_rownnz, d->ten_J_rowadr,
          mj_isSparse(m) ? d->ten_J_colind : nullptr};
}

inline Matrix ActuatorMoment(mjData* d, int rows) {
  return {rows, d->actuator_moment, nullptr, nullptr, nullptr};
}

inline std::array<mjtNum, 2> FrictionSolref(const mjContact&) { return {0, 0}; }
inline void CompleteContact(mjContact*, const double*) {}
inline void SetSurface(mjContact*, const double*) {}

}  // namespace mujoco_parity

#endif  // CC_LEGACY_H_
