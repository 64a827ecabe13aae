#include "cc/judge/poses.h"

#include "cc/judge/spatial.h"

namespace mujoco_parity::judge {
namespace {

bool IsPoint(std::string_view field) {
  return field == "xpos" || field == "xipos" || field == "xanchor" ||
         field == "geom_xpos" || field == "site_xpos";
}

}  // namespace

bool IsCarried(Name field) {
  const std::string_view name = field.text;
  return IsPoint(name) || name == "xquat" || name == "xaxis" ||
         name == "geom_xmat" || name == "site_xmat";
}

Numbers Carried(const Model& m, Name field, const Ints& bodies,
                const Arrays& ours, const Arrays& given) {
  auto theirs = [&](Name name, int width) -> const Numbers& {
    return (given.Has(name) ? given : ours).Sized(name, width * m.nbody);
  };
  const Numbers &from = ours.Sized("xpos", 3 * m.nbody),
                &to = theirs("xpos", 3);
  const Numbers &before = ours.Sized("xquat", 4 * m.nbody),
                &after = theirs("xquat", 4);
  const bool point = IsPoint(field.text), quaternion = field.text == "xquat";
  const Ints& carriers =
      quaternion || field.text == "xpos" ? m.body_parentid : bodies;

  Numbers poses = ours[field];
  const size_t width = poses.size() / carriers.size();
  for (size_t i = 0; i < carriers.size(); ++i) {
    const int body = carriers[i];
    const double* q = &before[4 * body];
    const Quaternion back = {q[0], -q[1], -q[2], -q[3]};
    Quaternion turn = Product(Unit(&after[4 * body]).data(), back.data());
    const Matrix matrix = ToMatrix(turn.data());
    double* pose = &poses[i * width];
    if (quaternion) {
      const double sign = std::copysign(1.0, turn[0]);
      for (double& each : turn) each *= sign;
      std::copy_n(Product(turn.data(), pose).begin(), 4, pose);
    } else if (point) {
      const Vector offset =
          Times(matrix.data(), Minus(pose, &from[3 * body]).data());
      for (int k = 0; k < 3; ++k) pose[k] = offset[k] + to[3 * body + k];
    } else {  // a direction, or the columns of a matrix
      const size_t columns = width / 3;
      for (double* top = pose; top < pose + columns; ++top) {
        const Vector column = {top[0], top[columns], top[2 * columns]};
        const Vector turned = Times(matrix.data(), column.data());
        for (int k = 0; k < 3; ++k) top[k * columns] = turned[k];
      }
    }
  }
  return poses;
}

}  // namespace mujoco_parity::judge
