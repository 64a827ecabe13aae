// One state's arrays by name, and the batches that they are taken from.
#ifndef CC_JUDGE_ARRAYS_H_
#define CC_JUDGE_ARRAYS_H_

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "cc/judge/numbers.h"

namespace mujoco_parity::judge {

// A view of a text, with its hash. The compiler works out that of a literal.
struct Name {
  template <size_t kSize>
  [[gnu::always_inline]] constexpr Name(const char (&literal)[kSize])
      : text(literal, kSize - 1),
        hash(Hash(literal, std::make_index_sequence<kSize - 1>())) {}
  constexpr Name(std::string_view view, uint64_t known)
      : text(view), hash(known) {}

  // 64-bit FNV-1a
  static constexpr uint64_t kEmpty = 0xcbf29ce484222325;
  static constexpr uint64_t Mix(uint64_t hash, char letter) {
    return (hash ^ letter) * 0x100000001b3;
  }
  template <size_t... kAt>
  [[gnu::always_inline]] static constexpr uint64_t Hash(
      const char* letters, std::index_sequence<kAt...>) {
    uint64_t hash = kEmpty;
    ((hash = Mix(hash, letters[kAt])), ...);
    return hash;
  }

  std::string_view text;
  uint64_t hash;
};

// A Name that owns its text.
class Key {
 public:
  Key(std::string text) : text_(std::move(text)) {
    for (const char letter : text_) hash_ = Name::Mix(hash_, letter);
  }

  operator Name() const { return {text_, hash_}; }
  bool operator==(Name other) const { return hash_ == other.hash; }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  uint64_t hash_ = Name::kEmpty;
};

// The names are those of a Record's arrays, with `state.NAME` for the parts of
// the state, and `contact` and `efc` for the tables, whose rows are end to end.
class Arrays {
 public:
  // An array that is absent is empty.
  const Numbers& operator[](Name name) const {
    const auto& entry = table_[Slot(name)];
    return entry ? entry->values : kAbsent;
  }
  bool Has(Name name) const { return !(*this)[name].empty(); }

  // Throws std::invalid_argument unless the array has this size.
  const Numbers& Sized(Name name, size_t size) const {
    const Numbers& values = (*this)[name];
    if (values.size() != size) RefuseSize(name, values.size(), size);
    return values;
  }

  // Returns an array to write, which keeps its place and its memory.
  Numbers& Put(Name name) {
    const auto& entry = table_[Slot(name)];
    return entry ? entry->values : Add(name);
  }

  // Makes every array absent.
  void Clear() {
    for (Numbers* each : all_) each->clear();
  }

 private:
  struct Entry {
    uint64_t hash;
    Numbers values;
  };
  static constexpr size_t kSlots = 512;
  static const Numbers kAbsent;

  size_t Slot(Name name) const {
    size_t slot = name.hash % kSlots;
    while (table_[slot] && table_[slot]->hash != name.hash) {
      slot = (slot + 1) % kSlots;
    }
    return slot;
  }
  Numbers& Add(Name name);
  [[noreturn]] static void RefuseSize(Name name, size_t size, size_t wanted);

  std::array<std::unique_ptr<Entry>, kSlots> table_;
  std::vector<Numbers*> all_;
};

// Borrowed arrays with a row for each state.
struct Batch {
  struct Column {
    Key name;
    const void* values;
    bool single;        // float, or else double
    size_t width;       // numbers a state
    size_t row_length;  // of a table, which is padded with NaN; otherwise 0
  };

  // Replaces `arrays` by one state's, without the padding of the tables.
  void Load(size_t state, Arrays& arrays) const;

  size_t states = 0;
  std::vector<Column> columns;
};

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_ARRAYS_H_
