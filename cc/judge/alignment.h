// Derives what a backend's record lacks, and what MuJoCo's reads stand for.
#ifndef CC_JUDGE_ALIGNMENT_H_
#define CC_JUDGE_ALIGNMENT_H_

#include "cc/judge/model.h"

namespace mujoco_parity::judge {

// The arrays that Complete may add or change.
inline constexpr const char* kCompleted[] = {"xmat",
                                             "xquat",
                                             "geom_xmat",
                                             "geom_xquat",
                                             "site_xmat",
                                             "site_xquat",
                                             "xiquat",
                                             "ximat",
                                             "actuator_force",
                                             "qacc_smooth.residual",
                                             "qfrc_constraint.given_qacc"};

// Adds the residuals, and each rotation as a quaternion and as a matrix.
void Complete(const Model& m, const Parameters& own, Arrays& given);

// Turns the reads of a program of engines/reference/staged.py into a record. It
// gets `efc` with every row::Column and its own `qfrc_bias`, and the flags
// `unstable` and `constrained`. `failed` is whether MuJoCo raised an error.
void Assemble(bool failed, Arrays& reads);

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_ALIGNMENT_H_
