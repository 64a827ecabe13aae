// Allows for a solver that ends near the optimum, by float64 residuals.
#ifndef CC_JUDGE_SOLVER_H_
#define CC_JUDGE_SOLVER_H_

#include "cc/judge/dense.h"
#include "cc/judge/model.h"

namespace mujoco_parity::judge {

// about the least tolerance that a float32 solver can stop at
inline constexpr double kFloat32Tolerance = 1e-6;
// how far residuals drift in a solve, as a share of the table's tolerance
inline constexpr double kDrift = 0.01;

// Returns M qacc - qfrc_smooth, with `mass` in the layout of mjData.M: the
// qfrc_constraint that gives this qacc.
Numbers BalancingForce(const Model& m, const Numbers& mass, const Numbers& qacc,
                       const Numbers& qfrc_smooth);

// Returns the inverse of M times a vector.
Numbers MassSolve(const Model& m, Numbers mass, Numbers forces);

// Returns M qacc - qfrc_smooth - qfrc_constraint, which a solve left over; or
// nothing, if that is too small for float32 to hold.
Numbers Imbalance(const Model& m, const Numbers& mass, const Arrays& solved);

// Whether MuJoCo met a tolerance as fine as float32's.
bool HasConverged(const Model& m, const Arrays& ours);

// Whether the two solvers differ only by where they stop.
bool HasStoppedNear(const Model& m, const Arrays& ours, const Arrays& given);

// Returns the force that gives each dof the table's absolute error in qacc. A
// solver's stopping rule divides forces by an inertia, so the table's fixed
// tolerance in newtons suits only robots of a few kilograms.
Numbers ForceAtStop(const Model& m, const Arrays& ours);

// These return how far qvel and sensordata may be off after a solve that no
// shadow measures.
Numbers UnseenInStep(const Model& m, const Numbers& qacc, bool constrained);
Numbers UnseenInSensors(const Model& m, const Numbers& sensordata,
                        bool constrained);

// Allows `room` in the next qvel, and its effect on the next qpos. Either may
// be null.
void AllowInStep(double timestep, Allowance allowance, const Numbers& room,
                 Dense* qvel, Dense* qpos);

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_SOLVER_H_
