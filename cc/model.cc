#include "cc/model.h"

#include <cstring>
#include <new>
#include <stdexcept>

#include "cc/version.h"

#undef MJ_M
#define MJ_M(size) m->size

namespace mujoco_parity {
namespace {

// Aligned as MuJoCo aligns the arrays of its own models.
std::shared_ptr<void> Zeros(size_t bytes) {
  constexpr std::align_val_t kAlignment{64};
  return {std::memset(operator new(bytes, kAlignment), 0, bytes),
          [=](void* memory) { operator delete(memory, kAlignment); }};
}

}  // namespace

Model::Model(const Source& source) {
  auto fill = [&](const char* name, auto* to, size_t count) {
    if (!count) return;
    const auto values = source(name, count);
    if (!values) {
      throw std::invalid_argument(std::string("there is no value for ") + name);
    }
    if (values->size() != count) {
      throw std::invalid_argument(std::string(name) + " has " +
                                  std::to_string(values->size()) +
                                  " values, not " + std::to_string(count));
    }
    using Type = std::remove_pointer_t<decltype(to)>;
    // text arrives as bytes up to 255, which only an int converts to char
    using Step = std::conditional_t<std::is_same_v<Type, char>, int, Type>;
    for (size_t i = 0; i < count; ++i) to[i] = static_cast<Step>((*values)[i]);
  };
  auto allocate = [&](const char* name, auto*& to, size_t count) {
    using Type = std::remove_reference_t<decltype(*to)>;
    arrays_.push_back(Zeros((count + 1) * sizeof(Type)));
    to = static_cast<Type*>(arrays_.back().get());
    fill(name, to, count);
  };

  mjModel* m = &model_;
#define X(name) fill(#name, &m->name, 1);
  PARITY_SIZES
#undef X

  VisitSettings(m, fill);

#define X(type, name, rows, columns) \
  allocate(#name, m->name, static_cast<size_t>(m->rows) * (columns));
#pragma GCC diagnostic ignored "-Wunused-variable"
  MJMODEL_POINTERS_PREAMBLE(m)
  MJMODEL_POINTERS
#undef X
}

}  // namespace mujoco_parity
