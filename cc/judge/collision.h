// How exactly a float32 collider can place a contact.
#ifndef CC_JUDGE_COLLISION_H_
#define CC_JUDGE_COLLISION_H_

#include <array>

#include "cc/judge/model.h"
#include "cc/judge/tolerance.h"

namespace mujoco_parity::judge {

// The fields that say where a contact is.
enum Geometry { kDist, kNormal, kPos, kFrame, kGeometry };

// Whether two geoms or flexes use an iterative collider.
bool IsIterative(const Model& m, int one, int two);

// Returns how far a convex search may move each number of sensordata.
Numbers SearchInSensors(const Model& m);

// The tolerances of one pair of geoms or flexes, in one state.
class Placement {
 public:
  // Takes MuJoCo's poses, the pair's PairCode, and its deepest distance.
  Placement(const Model& m, const Parameters& own, const Arrays& poses,
            int64_t pair, double dist);

  // Allows for what an error of `turn` in the normal does to the other fields.
  void AllowForNormal(double turn);

  // A change of more than kMostNoise times this is no longer rounding.
  double Scale(int field) const { return Room(size_, 1)[field]; }

  std::array<Tolerance, kGeometry> tolerances;

 private:
  using Sizes = std::array<double, kGeometry>;

  // Returns what an error in depth and one in direction do to a contact.
  Sizes Room(double depth, double turn) const;
  void Allow(Allowance allowance, const Sizes& room);

  double size_, largest_;  // the radii of the smaller geom and the larger
};

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_COLLISION_H_
