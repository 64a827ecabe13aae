// What the rest of the C++ needs from MuJoCo in forms that differ by version.
#ifndef CC_VERSION_H_
#define CC_VERSION_H_

#include <mujoco/mjxmacro.h>
#include <mujoco/mujoco.h>

#include <array>
#include <vector>

namespace mujoco_parity {

// A matrix with nv columns, in mjData. It is dense if `colind` is null.
struct Matrix {
  int rows;
  mjtNum* values;
  const int* rownnz;
  const int* rowadr;
  const int* colind;
};

using Handler = bool (*)(bool fatal, const char* text);

}  // namespace mujoco_parity

#if mjVERSION_HEADER == 222
#include "cc/legacy.h"
#else

#define PARITY_SIZES MJMODEL_SIZES

namespace mujoco_parity {

template <Handler handle>
void InstallHandler() {
  static mjfLogHandler previous = mju_setLogHandler([](const mjLogMessage* m) {
    if (!handle(m->level == mjLOG_ERROR, m->subject) && previous) previous(m);
  });
}

// Calls visit(name, pointer, count) for each option and flag of the model.
template <typename Visit>
void VisitOptions(mjModel* m, Visit visit) {
#define X(type, name, count) visit("opt." #name, &m->opt.name, 1);
#define XVEC(type, name, count) visit("opt." #name, m->opt.name, count);
  MJOPTION_FIELDS
#undef XVEC
#undef X
#if mjVERSION_HEADER >= 4002000
  visit("flg_gravcomp", &m->flg_gravcomp, 1);
  visit("flg_surfacevel", &m->flg_surfacevel, 1);
  visit("flg_adhesion", &m->flg_adhesion, 1);
#endif
}

inline void MakeMass(const mjModel* m, mjData* d) { mj_makeM(m, d); }
inline void MakeFlexes(const mjModel* m, mjData* d) { mj_flex(m, d); }
inline void MakeIslands(const mjModel* m, mjData* d) { mj_island(m, d); }
inline void Euler(const mjModel* m, mjData* d) { mj_Euler(m, d); }
inline void Implicit(const mjModel* m, mjData* d) { mj_implicit(m, d); }
inline void Step(const mjModel* m, mjData* d) { mj_step(m, d); }

// mj_constraintUpdate, which lost its last argument after 3.10.0.
template <typename... Flag>
void UpdateWith(void (*update)(const mjModel*, mjData*, const mjtNum*, mjtNum*,
                               Flag...),
                const mjModel* m, mjData* d, const mjtNum* jar, mjtNum* cost) {
  update(m, d, jar, cost, Flag{}...);
}

inline void UpdateConstraints(const mjModel* m, mjData* d, const mjtNum* jar,
                              mjtNum* cost) {
  UpdateWith(mj_constraintUpdate, m, d, jar, cost);
}

inline int SolverIterations(const mjData* d) {
  int most = 0;
  for (int i = 0; i < mjMIN(mjMAX(d->nisland, 1), mjNISLAND); ++i) {
    most = mjMAX(most, d->solver_niter[i]);
  }
  return most;
}

// The entries of the mass matrix, in the order of mjData.M.
inline std::vector<mjtNum*> MassEntries(const mjModel* m, mjData* d) {
  std::vector<mjtNum*> entries;
  for (int i = 0; i < m->nC; ++i) entries.push_back(d->M + i);
  return entries;
}

inline Matrix TendonJacobian(const mjModel* m, mjData* d) {
  return {static_cast<int>(m->ntendon), d->ten_J, m->ten_J_rownnz,
          m->ten_J_rowadr, m->ten_J_colind};
}

// `rows` is the length of actuator_length, whose name in mjModel has changed.
inline Matrix ActuatorMoment(mjData* d, int rows) {
  return {rows, d->actuator_moment, d->moment_rownnz, d->moment_rowadr,
          d->moment_colind};
}

inline std::array<mjtNum, 2> FrictionSolref(const mjContact& c) {
  return {c.solreffriction[0], c.solreffriction[1]};
}

// Sets what a rigid contact has besides the fields that all versions share.
inline void CompleteContact(mjContact* c, const double* solreffriction) {
  c->geom[0] = c->geom1;
  c->geom[1] = c->geom2;
  for (int i = 0; i < 2; ++i) {
    c->flex[i] = c->elem[i] = c->vert[i] = -1;
    c->solreffriction[i] = solreffriction[i];
  }
}

}  // namespace mujoco_parity

#endif  // mjVERSION_HEADER
#endif  // CC_VERSION_H_
