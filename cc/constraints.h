// Contacts and constraint rows as tables. The columns are those of
// core/batch.py; a table may end in rows of NaN.
#ifndef CC_CONSTRAINTS_H_
#define CC_CONSTRAINTS_H_

#include "cc/fields.h"

namespace mujoco_parity {

inline constexpr int kContactColumns = 31;
inline constexpr int kSurfaceColumns = 4;
inline constexpr int kRowColumns = 8;

//   contact     writing replaces all contacts, by those between geoms
//   contact_rigid
//               write only; replaces the contacts between geoms, and keeps
//               those of flexes. A row goes on with adhesion and surfacevel.
//   efc         read only; a row's first column is its key
//   efc_KBIP    read only
//   efc_J_product
//               read only; efc_J times the vector in qfrc_inverse, which the
//               forward pass does not use
//   efc_frictionloss, efc_D, efc_aref, efc_force
//               write only; each takes its column of an `efc` table that is
//               sorted by key, for the rows that have the same key
//   gradient    read only; the solver's cost at qacc, then its gradient.
//               Reading updates efc_force and qfrc_constraint.
std::optional<Field> ConstraintField(const mjModel* m, mjData* d,
                                     const std::string& name);

}  // namespace mujoco_parity

#endif  // CC_CONSTRAINTS_H_
