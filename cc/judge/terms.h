// The size of the terms that are summed into each field.
//
// A float32 sum is off by a few epsilons of its largest term, however small the
// result. These sizes set the `rounding` allowance.
#ifndef CC_JUDGE_TERMS_H_
#define CC_JUDGE_TERMS_H_

#include <optional>
#include <string>

#include "cc/judge/model.h"

namespace mujoco_parity::judge {

class Terms {
 public:
  // Returns a size for each element of a field, one for all, or none.
  using Method = Numbers (Terms::*)();

  // Returns the method that a Field's `terms` names in core/fields.py, or
  // throws std::invalid_argument.
  static Method Find(const std::string& name);

  // Takes MuJoCo's results, and the state with the backend's results. The
  // arguments must outlive it.
  Terms(const Model& m, const Parameters& own, const Arrays& ours,
        const Arrays& given)
      : m_(m), own_(own), ours_(ours), given_(given) {}

  // `bodies` has the body that carries each element of the field, if one does.
  Numbers Of(Method method, const Ints& bodies);

  double LargestReach();
  double TendonSpeed();

 private:
  Numbers None() { return {}; }
  Numbers One() { return {1}; }

  // terms.cc: poses, inertias, forces and the step
  Numbers Reach();
  Numbers MotionAxis();
  Numbers Moment();
  Numbers Mass();
  Numbers BodySpeed();
  Numbers AxisRate();
  Numbers Passive();
  Numbers Bias();
  Numbers Applied();
  Numbers SmoothForce();
  Numbers UnseenForces();
  Numbers Acceleration();
  Numbers ConstraintForce();
  Numbers InverseForce();
  Numbers Velocity();
  Numbers Position();
  Numbers Inertial(const Numbers& acceleration);
  Numbers OverTree(const Numbers& rates);
  const Numbers& BodyReach();
  const Numbers& Lacking();

  // terms_of_actuators.cc: tendons and actuators
  Numbers TendonLever();
  Numbers TendonSpeeds() { return {TendonSpeed()}; }
  Numbers ActuatorLever();
  Numbers ActuatorSpeed();
  Numbers Actuator();
  Numbers JointActuator();
  Numbers ActivationRate();
  Numbers Activation();
  Numbers LeverGear();
  double Unstored();
  double PassiveTension();
  double ActiveTension();

  // terms_of_sensors.cc: sensors and their inputs
  Numbers Momentum();
  Numbers BodyAcceleration();
  Numbers Wrench();
  Numbers Energy();
  Numbers Sensor();
  Numbers History();
  Numbers Sensed(const Numbers& readings, const Ints& sensors);

  const Numbers& ByDof(Name name) const { return ours_.Sized(name, m_.nv); }
  const Numbers& qvel() const { return given_.Sized("state.qvel", m_.nv); }
  double gravity() const { return Largest(own_.gravity); }

  const Model& m_;
  const Parameters& own_;
  const Arrays &ours_, &given_;
  // what several methods need, once it has been computed
  std::optional<Numbers> reach_, lacking_, speed_, acceleration_;
  std::optional<double> unstored_;
};

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_TERMS_H_
