// What the rest of the C++ needs from MuJoCo in forms that differ by version.
#ifndef CC_VERSION_H_
#define CC_VERSION_H_

#include <mujoco/mjxmacro.h>
#include <mujoco/mujoco.h>

#include <array>
#include <string>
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
#elif mjVERSION_HEADER < 3010000
#error "mujoco-parity needs MuJoCo 3.10.0 or later, or else 2.2.2"
#else

#define PARITY_SIZES MJMODEL_SIZES

namespace mujoco_parity {

template <Handler handle>
void InstallHandler() {
  static mjfLogHandler previous = mju_setLogHandler([](const mjLogMessage* m) {
    if (!handle(m->level == mjLOG_ERROR, m->subject) && previous) previous(m);
  });
}

// Calls visit(name, pointer, count) for each field of the model that is neither
// a size nor an array in its buffer, but for the parts of mjVisual that only
// set the look of a picture.
template <typename Visit>
void VisitSettings(mjModel* m, Visit visit) {
#define X(name, count) visit("stat." #name, &m->stat.name, 1);
#define XVEC(name, count) visit("stat." #name, m->stat.name, count);
  MJSTATISTIC_FIELDS
#undef XVEC
#undef X

#define X(type, name, count) visit((prefix + #name).c_str(), &group.name, 1);
#define XVEC(type, name, count) \
  visit((prefix + #name).c_str(), group.name, count);
#define GROUP(member, fields)               \
  {                                         \
    const std::string prefix = #member "."; \
    auto& group = m->member;                \
    fields                                  \
  }
  GROUP(opt, MJOPTION_FIELDS)
  GROUP(vis.global, MJVISUAL_GLOBAL_FIELDS)
  GROUP(vis.map, MJVISUAL_MAP_FIELDS)
#undef GROUP
#undef XVEC
#undef X

  // No macro lists these. engines/reference/translation.py refuses a model that
  // has a field which was not asked for, so a later version's flag cannot be
  // missed.
#if mjVERSION_HEADER >= 3011000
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

// Only some versions keep a surface's velocity in the contact. The others
// compute it later, and take the second overload.
template <typename Contact>
auto SetSurfaceVelocity(Contact* c, const double* values)
    -> decltype(void(c->surfacevel)) {
  for (int i = 0; i < 3; ++i) c->surfacevel[i] = values[i];
}
inline void SetSurfaceVelocity(void*, const double*) {}

// Takes the adhesion, then the surface velocity, where contacts have those.
inline void SetSurface([[maybe_unused]] mjContact* c,
                       [[maybe_unused]] const double* values) {
#if mjVERSION_HEADER >= 3011000
  c->adhesion = values[0];
  if (c->adhesion) c->exclude = 0;
  SetSurfaceVelocity(c, values + 1);
#endif
}

}  // namespace mujoco_parity

#endif  // mjVERSION_HEADER
#endif  // CC_VERSION_H_
