// The tables of contacts and of constraint rows, as core/batch.py lays them
// out, and what a contact takes from its geoms that its row does not hold.
#ifndef CC_JUDGE_TABLES_H_
#define CC_JUDGE_TABLES_H_

#include <cstdint>

#include "cc/judge/model.h"

namespace mujoco_parity::judge {

namespace contact {
// Where each part of a contact begins. The normal and tangents are its frame.
enum Column {
  kGeom = 0,
  kDim = 2,
  kDist = 3,
  kMargin = 4,
  kPos = 5,
  kNormal = 8,
  kTangent = 11,
  kSecondTangent = 14,
  kFriction = 17,
  kSolref = 22,
  kSolimp = 24,
  kSolrefFriction = 29,
  kColumns = 31,
};
inline constexpr size_t kSurfaceColumns = 4;  // adhesion and surfacevel
}  // namespace contact

namespace row {
// A table may lack the last column.
enum Column {
  kKey,
  kPos,
  kMargin,
  kFrictionLoss,
  kD,
  kVel,
  kAref,
  kForce,
  kJacobian,
  kColumns,
};

// The parts of a row's key. The id of a contact is its place in its table.
inline int Type(int64_t key) { return key >> 44; }
inline int Id(int64_t key) { return key >> 20 & 0xFFFFFF; }
inline int Place(int64_t key) { return key & 0xFFFFF; }
// The code of a constraint as an element; a contact's id is its PairCode.
inline int64_t Code(int type, int64_t id) { return (int64_t{type} << 48) + id; }
}  // namespace row

// Whether a row of the table is a contact, and not padding. Throws
// std::invalid_argument if it names a geom that the model lacks.
bool IsListed(const Model& m, const double* contact);

// Returns one number for a listed contact's geoms, whatever their order.
int64_t PairCode(const Model& m, const double* contact);

// Returns the distance below which a listed contact has any effect. One in the
// gap beyond its margin has no constraint, but adhesion pulls on it and a
// contact sensor reads it.
double Reach(const Model& m, const Parameters& own, const double* contact);

// Writes the table `contact` with further columns: the adhesion, and the second
// surface's slip along the two tangents and its spin, relative to the first.
void WithSurfaces(const Model& m, const Parameters& own, const Arrays& arrays,
                  Numbers& out);

// Returns the row::Code of each contact that touches and each active limit.
std::vector<int64_t> Active(const Model& m, const Numbers& contacts,
                            const Numbers& rows, size_t row_length);

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_TABLES_H_
