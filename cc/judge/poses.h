// Judges each pose from the backend's own pose of the body that carries it.
//
// MuJoCo computes all poses in one call, which cannot be given the backend's
// pose of a parent. Without this, a body that is off would hide every fault
// below it, and rounding would add up along a chain.
#ifndef CC_JUDGE_POSES_H_
#define CC_JUDGE_POSES_H_

#include "cc/judge/model.h"

namespace mujoco_parity::judge {

// Whether a field is such a pose.
bool IsCarried(Name field);

// Returns where MuJoCo's poses go when their carriers take the backend's.
// `bodies` has the body of each element.
Numbers Carried(const Model& m, Name field, const Ints& bodies,
                const Arrays& ours, const Arrays& given);

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_POSES_H_
