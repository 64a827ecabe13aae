#include "cc/fields.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "cc/constraints.h"
#include "cc/error.h"
#include "cc/version.h"

#undef MJ_M
#define MJ_M(size) m->size

namespace mujoco_parity {
namespace {

using Values = std::vector<double>;

template <typename Type>
void Assign(Type* to, double value) {
  if (std::isfinite(value)) *to = static_cast<Type>(value);
}

template <typename Type>
void Assign(Type* to, const double* values, size_t size) {
  // Adding one to the exponent carries into the top bit only if the number is
  // not finite. Unlike std::isfinite, this is vectorized.
  constexpr uint64_t kExponent = 0x7FFull << 52, kOne = 1ull << 52;
  uint64_t carried = 0;
  for (size_t i = 0; i < size; ++i) {
    uint64_t bits;
    std::memcpy(&bits, values + i, sizeof(bits));
    carried |= (bits & kExponent) + kOne;
  }
  if (carried >> 63) {
    for (size_t i = 0; i < size; ++i) Assign(to + i, values[i]);
  } else {
    std::copy_n(values, size, to);
  }
}

template <typename Type>
std::optional<Field> Array(Type* data, size_t size) {
  if constexpr (std::is_arithmetic_v<Type>) {
    Field field{
        size, [=](Values& out) { out.insert(out.end(), data, data + size); },
        [=](const double* values, size_t) { Assign(data, values, size); }};
    if constexpr (std::is_same_v<Type, double>) field.in_place = data;
    return field;
  }
  return std::nullopt;
}

std::optional<Field> Member(const mjModel* m, mjData* d,
                            const std::string& wanted) {
#define X(type, name, rows, columns) \
  if (wanted == #name) return Array(d->name, m->rows * (columns));
  MJDATA_POINTERS
#undef X
#define X(type, name) \
  if (wanted == #name) return Array(&d->name, 1);
  MJDATA_SCALAR
#undef X
  return std::nullopt;
}

Field Mass(const std::vector<mjtNum*>& entries) {
  return {entries.size(),
          [=](Values& out) {
            out.resize(out.size() + entries.size());
            double* next = out.data() + out.size() - entries.size();
            for (const mjtNum* entry : entries) *next++ = *entry;
          },
          [=](const double* values, size_t) {
            for (mjtNum* entry : entries) Assign(entry, *values++);
          }};
}

// Writing keeps the sparsity that the engine computed.
Field Dense(Matrix a, int nv) {
  const size_t size = static_cast<size_t>(a.rows) * nv;
  if (!a.colind) return *Array(a.values, size);
  auto each = [=](auto visit) {
    for (int row = 0; row < a.rows; ++row) {
      for (int k = a.rowadr[row]; k < a.rowadr[row] + a.rownnz[row]; ++k) {
        visit(a.values + k, static_cast<size_t>(row) * nv + a.colind[k]);
      }
    }
  };
  return {size,
          [=](Values& out) {
            const size_t start = out.size();
            out.resize(start + size);
            each([&](mjtNum* entry, size_t at) { out[start + at] = *entry; });
          },
          [=](const double* values, size_t) {
            each([&](mjtNum* entry, size_t at) { Assign(entry, values[at]); });
          }};
}

void TakeWarnings(mjData* d, Values& out) {
  auto take = [&](int type) {
    return std::exchange(d->warning[type].number, 0);
  };
  out.push_back(take(mjWARN_BADQPOS) + take(mjWARN_BADQVEL) +
                take(mjWARN_BADQACC));
  out.push_back(take(mjWARN_CONTACTFULL) + take(mjWARN_CNSTRFULL));
}

void ReadRne(const mjModel* m, mjData* d, Values& out) {
  std::vector<mjtNum> force(m->nv);
  Guard([&] { mj_rne(m, d, 0, force.data()); });
  out.insert(out.end(), force.begin(), force.end());
}

}  // namespace

std::optional<Field> FindField(const mjModel* m, mjData* d,
                               const std::string& name) {
  if (name == "M") return Mass(MassEntries(m, d));
  if (name == "ten_J") return Dense(TendonJacobian(m, d), m->nv);
  if (name == "actuator_moment") {
    const int rows = Member(m, d, "actuator_length")->size;
    return Dense(ActuatorMoment(d, rows), m->nv);
  }
  if (name == "energy") return Array(d->energy, 2);
  if (name == "rne") {
    return Field{static_cast<size_t>(m->nv),
                 [=](Values& out) { ReadRne(m, d, out); }};
  }
  if (name == "solver_niter") {
    return Field{1, [=](Values& out) { out.push_back(SolverIterations(d)); }};
  }
  if (name == "warning") {
    return Field{2, [=](Values& out) { TakeWarnings(d, out); }};
  }
  if (auto field = ConstraintField(m, d, name)) return field;
  return Member(m, d, name);
}

}  // namespace mujoco_parity
