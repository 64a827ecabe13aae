// Vectors, and rotations as quaternions (w, x, y, z) and row-major matrices.
#ifndef CC_JUDGE_SPATIAL_H_
#define CC_JUDGE_SPATIAL_H_

#include <array>
#include <cmath>

namespace mujoco_parity::judge {

using Vector = std::array<double, 3>;
using Quaternion = std::array<double, 4>;
using Matrix = std::array<double, 9>;

inline double Dot(const double* a, const double* b, int count = 3) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

inline Vector Minus(const double* a, const double* b) {
  return {a[0] - b[0], a[1] - b[1], a[2] - b[2]};
}

inline Vector Cross(const Vector& a, const Vector& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2],
          a[0] * b[1] - a[1] * b[0]};
}

inline Vector Times(const double* matrix, const double* v) {
  return {Dot(matrix, v), Dot(matrix + 3, v), Dot(matrix + 6, v)};
}

inline Quaternion Unit(const double* q) {
  const double norm = std::sqrt(Dot(q, q, 4));
  return {q[0] / norm, q[1] / norm, q[2] / norm, q[3] / norm};
}

inline Quaternion Product(const double* p, const double* q) {
  return {p[0] * q[0] - p[1] * q[1] - p[2] * q[2] - p[3] * q[3],
          p[0] * q[1] + p[1] * q[0] + p[2] * q[3] - p[3] * q[2],
          p[0] * q[2] - p[1] * q[3] + p[2] * q[0] + p[3] * q[1],
          p[0] * q[3] + p[1] * q[2] - p[2] * q[1] + p[3] * q[0]};
}

inline Matrix ToMatrix(const double* q) {
  const double w = q[0], x = q[1], y = q[2], z = q[3];
  const double ww = w * w, xx = x * x, yy = y * y, zz = z * z;
  return {ww + xx - yy - zz,   2 * (x * y - w * z), 2 * (x * z + w * y),
          2 * (x * y + w * z), ww - xx + yy - zz,   2 * (y * z - w * x),
          2 * (x * z - w * y), 2 * (y * z + w * x), ww - xx - yy + zz};
}

inline Quaternion ToQuaternion(const double* m) {
  const double xx = m[0], xy = m[1], xz = m[2], yx = m[3], yy = m[4], yz = m[5],
               zx = m[6], zy = m[7], zz = m[8];
  // for a rotation this is 4 q q'; its largest row gives q most accurately
  const double outer[4][4] = {{1 + xx + yy + zz, zy - yz, xz - zx, yx - xy},
                              {zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx},
                              {xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy},
                              {yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz}};
  int best = 0;
  for (int i = 1; i < 4; ++i) {
    if (outer[i][i] > outer[best][best]) best = i;
  }
  return Unit(outer[best]);
}

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_SPATIAL_H_
