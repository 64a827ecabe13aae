#include "cc/world.h"

#include <algorithm>
#include <stdexcept>

#include "cc/version.h"

#undef MJ_M
#define MJ_M(size) m->size

namespace mujoco_parity {
namespace {

// Calls array(pointer, count) or setting(pointer, count) for one parameter.
template <typename Array, typename Setting>
void Find(mjModel* m, const std::string& wanted, Array array, Setting setting) {
#define X(type, name, rows, columns) \
  if (wanted == #name) array(m->name, static_cast<size_t>(m->rows) * (columns));
#pragma GCC diagnostic ignored "-Wunused-variable"
  MJMODEL_POINTERS_PREAMBLE(m)
  MJMODEL_POINTERS
#undef X
  VisitSettings(m, [&](const char* name, auto* values, size_t count) {
    if (wanted == name) setting(values, count);
  });
}

// Returns the edits of the parameters that vary by state, or of the others.
std::vector<Edit> Select(const std::vector<Edit>& edits, bool varying) {
  std::vector<Edit> chosen;
  for (const Edit& edit : edits) {
    auto varies = [&](const Edit& each) {
      return each.name == edit.name && each.rows != 1;
    };
    if (std::any_of(edits.begin(), edits.end(), varies) == varying) {
      chosen.push_back(edit);
    }
  }
  return chosen;
}

}  // namespace

std::optional<size_t> ParameterSize(const mjModel* m, const std::string& name) {
  mjModel copy = *m;
  std::optional<size_t> size;
  auto measure = [&](auto*, size_t count) { size = count; };
  Find(&copy, name, measure, measure);
  return size;
}

World::World(const mjModel* m, const std::vector<Edit>& edits) : model_(*m) {
  for (const Edit& edit : edits) {
    const size_t size = ParameterSize(m, edit.name).value_or(0);
    for (const size_t column : edit.columns) {
      if (column >= size) {
        throw std::invalid_argument(edit.name + " has no entry " +
                                    std::to_string(column));
      }
    }
    auto add_writer = [&](auto* to, size_t) {
      writers_.push_back([to, &edit](size_t state) {
        const double* row =
            edit.values + state % edit.rows * edit.columns.size();
        for (const size_t column : edit.columns) {
          to[column] = static_cast<std::decay_t<decltype(*to)>>(*row++);
        }
      });
    };
    // an array is copied once, so that all of its edits reach the same copy
    const bool first = std::none_of(edits.data(), &edit, [&](const Edit& each) {
      return each.name == edit.name;
    });
    auto own = [&](auto*& array, size_t count) {
      using Type = std::decay_t<decltype(*array)>;
      if (first) {
        const std::shared_ptr<Type[]> copy(new Type[count]);
        std::copy_n(array, count, copy.get());
        array = copy.get();
        arrays_.push_back(copy);
      }
      add_writer(array, count);
    };
    Find(&model_, edit.name, own, add_writer);
  }
}

void World::Load(size_t state) const {
  for (const auto& write : writers_) write(state);
}

Worlds::Worlds(const mjModel* m, const std::vector<Edit>& edits)
    : constant_(Select(edits, false)),
      varying_(Select(edits, true)),
      shared_(m, constant_) {
  shared_.Load(0);
}

}  // namespace mujoco_parity
