#include "cc/model.h"

#include <stdexcept>

#include "cc/version.h"

#undef MJ_M
#define MJ_M(size) m->size

namespace mujoco_parity {

Model::Model(const Source& source) {
  auto fill = [&](const char* name, auto* to, size_t count) {
    const auto values = count ? source(name) : std::nullopt;
    if (!values) return;
    if (values->size() != count) {
      throw std::invalid_argument(std::string(name) + " has " +
                                  std::to_string(values->size()) +
                                  " values, not " + std::to_string(count));
    }
    using Type = std::remove_pointer_t<decltype(to)>;
    for (size_t i = 0; i < count; ++i) to[i] = static_cast<Type>((*values)[i]);
  };
  auto allocate = [&](const char* name, auto*& to, size_t count) {
    using Type = std::remove_reference_t<decltype(*to)>;
    std::shared_ptr<Type[]> array(new Type[count + 1]());
    to = array.get();
    arrays_.push_back(array);
    fill(name, to, count);
  };

  mjModel* m = &model_;
#define X(name) fill(#name, &m->name, 1);
  PARITY_SIZES
#undef X

  mj_defaultOption(&m->opt);
  VisitOptions(m, fill);
  fill("stat.meaninertia", &m->stat.meaninertia, 1);

#define X(type, name, rows, columns) \
  allocate(#name, m->name, static_cast<size_t>(m->rows) * (columns));
#pragma GCC diagnostic ignored "-Wunused-variable"
  MJMODEL_POINTERS_PREAMBLE(m)
  MJMODEL_POINTERS
#undef X
}

}  // namespace mujoco_parity
