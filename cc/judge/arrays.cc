#include "cc/judge/arrays.h"

#include <stdexcept>

namespace mujoco_parity::judge {
namespace {

template <typename Type>
void LoadRow(const Batch::Column& column, size_t state, Numbers& out) {
  const Type* row =
      static_cast<const Type*>(column.values) + state * column.width;
  size_t size = column.width;
  while (column.row_length && size &&
         std::isnan(row[size - column.row_length])) {
    size -= column.row_length;
  }
  out.assign(row, row + size);
}

}  // namespace

const Numbers Arrays::kAbsent;

Numbers& Arrays::Add(Name name) {
  if (all_.size() + 1 == kSlots) throw std::length_error("too many arrays");
  auto& entry = table_[Slot(name)];
  entry.reset(new Entry{name.hash, {}});
  return *all_.emplace_back(&entry->values);
}

void Arrays::RefuseSize(Name name, size_t size, size_t wanted) {
  throw std::invalid_argument(std::string(name.text) + " has " +
                              std::to_string(size) + " numbers, not " +
                              std::to_string(wanted));
}

void Batch::Load(size_t state, Arrays& arrays) const {
  arrays.Clear();
  for (const Column& column : columns) {
    const auto load = column.single ? LoadRow<float> : LoadRow<double>;
    load(column, state, arrays.Put(column.name));
  }
}

}  // namespace mujoco_parity::judge
