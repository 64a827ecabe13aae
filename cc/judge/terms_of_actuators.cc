#include "cc/judge/terms.h"
#include "cc/judge/tolerance.h"

namespace mujoco_parity::judge {
namespace {

// columns of actuator_dynprm
constexpr int kTimeConstant = 0, kPidSlew = 1, kBristleStiffness = 5,
              kMotorSlew = 7;
// columns of actuator_biasprm
constexpr int kMuscleForce = 2, kMuscleScale = 3, kCoulomb = 3, kStatic = 4;
constexpr double kLeast = 1e-15;  // mjMINVAL

const double* RowOf(const Model& m, const Numbers& parameter, int actuator) {
  return &parameter[parameter.size() / m.nactuator * actuator];
}

int LastActivation(const Model& m, int actuator) {
  return m.actuator_actadr[actuator] + m.actuator_actnum[actuator] - 1;
}

}  // namespace

// The largest entry of a tendon's Jacobian where MuJoCo stores none, in
// epsilons. An engine with dense Jacobians has rounding errors in those
// entries. MuJoCo cannot be given them, so whatever is computed from the
// Jacobian must allow for them.
double Terms::Unstored() {
  if (!given_.Has("ten_J")) return 0;
  if (!unstored_) {
    const Numbers& jacobian = given_.Sized("ten_J", m_.ntendon * m_.nv);
    double largest = 0;
    for (const int at : m_.unstored_ten_J) {
      largest = Max(largest, std::abs(jacobian[at]));
    }
    unstored_ = std::fmin(largest / kEpsilon, 32 * LargestReach());
  }
  return *unstored_;
}

Numbers Terms::TendonLever() {
  const double reach = LargestReach();
  return Each(m_.ntendon, [&](int i) {
    return m_.wrap_type[m_.tendon_adr[i]] == m_.mjWRAP_JOINT ? 0 : reach / 2;
  });
}

double Terms::TendonSpeed() {
  double speed = 0;
  for (const double each : qvel()) speed += std::abs(each);
  return Unstored() * speed;
}

// The gear of each output whose moment is a difference of Jacobians.
Numbers Terms::LeverGear() {
  if (ours_["actuator_force"].size() != m_.actuator_of.size()) return {};
  return Each(m_.actuator_of.size(), [&](int out) {
    const int type = m_.actuator_trntype[m_.actuator_of[out]];
    const bool joint = type <= m_.mjTRN_JOINTINPARENT;
    return joint ? 0 : Largest(&m_.actuator_gear[6 * out], 6);
  });
}

Numbers Terms::ActuatorLever() {
  Numbers sizes = LeverGear();
  const double reach = LargestReach();
  for (double& size : sizes) size *= reach / 2;
  return sizes;
}

Numbers Terms::ActuatorSpeed() {
  Numbers sizes = LeverGear();
  const double speed = TendonSpeed();
  for (double& size : sizes) size *= speed;
  return sizes;
}

double Terms::PassiveTension() {
  const Numbers& length = ours_.Sized("ten_length", m_.ntendon);
  const Numbers& velocity = ours_.Sized("ten_velocity", m_.ntendon);
  double sum = 0;
  for (int i = 0; i < m_.ntendon; ++i) {
    const double stretch = length[i] - m_.tendon_lengthspring[2 * i];
    sum += std::abs(m_.tendon_stiffness[i] * stretch) +
           std::abs(m_.tendon_damping[i] * velocity[i]);
  }
  return sum;
}

double Terms::ActiveTension() {
  const Numbers gear = LeverGear(), &force = ours_["actuator_force"];
  double sum = 0;
  for (size_t i = 0; i < gear.size(); ++i) sum += std::abs(force[i]) * gear[i];
  return sum;
}

// The terms of a stiff affine actuator, as in MuJoCo's parity recipe, and those
// of a muscle.
Numbers Terms::Actuator() {
  const Numbers& force = ours_["actuator_force"];
  const size_t outputs = m_.actuator_of.size();
  if (force.size() != outputs) return {};
  const Numbers& length = ours_.Sized("actuator_length", outputs);
  const Numbers& velocity = ours_.Sized("actuator_velocity", outputs);
  const Numbers& ctrl = given_.Sized("state.ctrl", m_.nu);
  const Numbers& act = given_.Sized("state.act", m_.na);
  const Numbers early = Activation();

  auto input = [&](int i) {
    if (m_.actuator_actnum[i] > 0) {
      const int last = LastActivation(m_, i);
      return std::abs(act[last]) + early[last] * m_.actuator_actearly[i];
    }
    const int at = m_.control_of[i];
    if (at < 0) return 0.0;
    const double* range = &m_.actuator_ctrlrange[2 * at];
    return m_.actuator_ctrllimited[at] ? Clip(ctrl[at], range[0], range[1])
                                       : ctrl[at];
  };
  auto affine = [&](const double* prm, int out) {
    return std::abs(prm[0]) +
           (std::abs(prm[1] * length[out]) + std::abs(prm[2] * velocity[out]));
  };
  return Each(outputs, [&](int out) {
    const int i = m_.actuator_of[out];
    const double* gain = RowOf(m_, own_.actuator_gainprm, i);
    const double* bias = RowOf(m_, own_.actuator_biasprm, i);
    const int gain_type = m_.actuator_gaintype[i];
    const int bias_type = m_.actuator_biastype[i];
    if (bias_type == m_.mjBIAS_MUSCLE) {
      // its curves begin as peak * x^2, where x is a difference of two lengths
      const double peak =
          bias[kMuscleForce] < 0
              ? bias[kMuscleScale] / Max(own_.actuator_acc0[out], kLeast)
              : bias[kMuscleForce];
      return std::sqrt(std::abs(peak * force[out]));
    }
    if (gain_type > m_.mjGAIN_AFFINE || bias_type > m_.mjBIAS_AFFINE)
      return 0.0;
    const double factor =
        gain_type == m_.mjGAIN_AFFINE ? affine(gain, out) : std::abs(gain[0]);
    return factor * std::abs(input(i)) +
           (bias_type == m_.mjBIAS_AFFINE ? affine(bias, out) : 0);
  });
}

Numbers Terms::JointActuator() {
  if (!ours_.Has("actuator_moment")) return {};
  const Numbers terms = Actuator(), &forces = ours_["actuator_force"];
  const Numbers& moment = ours_.Sized("actuator_moment", forces.size() * m_.nv);
  Numbers sizes(m_.nv, Unstored() * ActiveTension());
  for (size_t i = 0; i < forces.size(); ++i) {
    const double force = Max(terms.empty() ? 0 : terms[i], std::abs(forces[i]));
    for (int dof = 0; dof < m_.nv; ++dof) {
      sizes[dof] += force * std::abs(moment[i * m_.nv + dof]);
    }
  }
  return sizes;
}

// The terms of act_dot.
Numbers Terms::ActivationRate() {
  const Numbers& act = given_.Sized("state.act", m_.na);
  const Numbers& rate = ours_.Sized("act_dot", m_.na);
  Numbers sizes(m_.na);
  for (int i = 0; i < m_.nactuator; ++i) {
    if (m_.actuator_actnum[i] <= 0) continue;
    const double* prm = RowOf(m_, own_.actuator_dynprm, i);
    const int type = m_.actuator_dyntype[i];
    if (type == m_.mjDYN_MUSCLE && prm[2] > 0) {
      // a smoothed muscle blends its time constants by 6x^5 - 15x^4 + 10x^3
      const int last = LastActivation(m_, i);
      const double scale = 0.5 + 1.5 * Clip(act[last], 0, 1);
      const double ratio = prm[0] / prm[1] * (scale * scale);
      sizes[last] = 15 * Max(ratio, 1 / ratio) * std::abs(rate[last]) / 4;
    }
    if ((type == m_.mjDYN_PID && prm[kPidSlew] > 0) ||
        (type == m_.mjDYN_DCMOTOR && prm[kMotorSlew] > 0)) {
      // a slew limit's rate is the difference of two setpoints, over the step
      const int first = m_.actuator_actadr[i];
      sizes[first] = std::abs(act[first]) / m_.timestep / 4;
    }
  }
  return sizes;
}

// The terms of the next act, for dynamics that integrate exactly. With timestep
// h and time constant tau, act moves 1 - exp(-h / tau) of the way to its
// resting value. That whole distance is the term.
Numbers Terms::Activation() {
  const Numbers& rate = ours_.Sized("act_dot", m_.na);
  Numbers sizes(m_.na);
  for (int i = 0; i < m_.nactuator; ++i) {
    const bool motor = m_.actuator_dyntype[i] == m_.mjDYN_DCMOTOR;
    const bool exact = motor || m_.actuator_dyntype[i] == m_.mjDYN_FILTEREXACT;
    if (!exact || m_.actuator_actnum[i] <= 0) continue;
    const double* prm = RowOf(m_, own_.actuator_dynprm, i);
    const int last = LastActivation(m_, i);
    sizes[last] = std::abs(rate[last] * prm[kTimeConstant]) / 2;

    // a motor's current is its last activation, and its bristle is before that
    const double* compiled = RowOf(m_, m_.usual.actuator_dynprm, i);
    if (motor && compiled[kBristleStiffness] > 0) {
      const double* bias = RowOf(m_, own_.actuator_biasprm, i);
      sizes.at(last - (compiled[kTimeConstant] > 0)) =
          Max(bias[kCoulomb], bias[kStatic]) / prm[kBristleStiffness] / 2;
    }
  }
  return sizes;
}

}  // namespace mujoco_parity::judge
