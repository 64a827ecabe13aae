#include "cc/evaluator.h"

#include <algorithm>
#include <cmath>
#include <future>

#include "cc/error.h"
#include "cc/fields.h"

namespace mujoco_parity {
namespace {

// Collects one field's values. Threads may write different states.
class Column {
 public:
  Column(size_t width, size_t states)
      : table_{std::unique_ptr<double[]>(new double[width * states]), width},
        ragged_(width ? 0 : states) {}

  void Put(size_t state, Span values) {
    if (!ragged_.empty()) {
      ragged_[state].assign(values.data, values.data + values.size);
    } else {
      Fill(state, values);
    }
  }

  Table Padded() && {
    for (const auto& row : ragged_) {
      table_.width = std::max(table_.width, row.size());
    }
    if (!ragged_.empty()) {
      table_.values.reset(new double[table_.width * ragged_.size()]);
    }
    for (size_t i = 0; i < ragged_.size(); ++i) {
      Fill(i, {ragged_[i].data(), ragged_[i].size()});
    }
    return std::move(table_);
  }

 private:
  void Fill(size_t state, Span values) {
    double* row = table_.values.get() + state * table_.width;
    std::fill(std::copy_n(values.data, values.size, row), row + table_.width,
              NAN);
  }

  Table table_;
  std::vector<std::vector<double>> ragged_;
};

// Runs the program for the states [begin, end) on one mjData.
std::map<size_t, std::string> RunStates(const World& world, mjData* d,
                                        const std::vector<Op>& program,
                                        size_t begin, size_t end,
                                        std::vector<Column>& columns) {
  Routine routine(world.get(), d, program);
  std::vector<Span> inputs;
  std::map<size_t, std::string> errors;
  for (size_t state = begin; state < end; ++state) {
    inputs.clear();
    for (const Op& op : program) {
      if (op.kind != Op::kSet) continue;
      inputs.push_back({op.values + state * op.width, op.width});
    }
    world.Load(state);
    auto take = [&](size_t read, Span values) {
      columns[read].Put(state, values);
    };
    if (auto error = routine.Run(inputs.data(), take)) errors[state] = *error;
  }
  return errors;
}

}  // namespace

Evaluator::Evaluator(std::shared_ptr<const Model> model)
    : model_(std::move(model)) {
  Reserve(1);
  Data(0);
}

void Evaluator::Reserve(size_t threads) {
  while (data_.size() < threads) data_.emplace_back(nullptr, mj_deleteData);
}

mjData* Evaluator::Data(size_t thread) {
  auto& data = data_.at(thread);
  if (!data) Guard([&] { data.reset(mj_makeData(model_->get())); });
  if (!data) throw EngineError("could not allocate mjData");
  return data.get();
}

std::optional<size_t> Evaluator::Size(const std::string& field) const {
  const auto found = FindField(model_->get(), data_[0].get(), field);
  if (!found) return std::nullopt;
  return found->size;
}

Results Evaluator::Run(const std::vector<Op>& program, size_t states,
                       size_t threads, const std::vector<Edit>& edits) {
  const mjModel* m = model_->get();
  std::vector<Column> columns;
  for (const Op& op : program) {
    if (op.kind != Op::kGet) continue;
    columns.emplace_back(FieldOf(m, data_[0].get(), op).size, states);
  }

  threads = std::max<size_t>(std::min(threads, states), 1);
  Reserve(threads);
  const Worlds worlds(m, edits);
  std::vector<std::future<std::map<size_t, std::string>>> parts;
  for (size_t i = 0; i < threads; ++i) {
    // the first part runs on this thread, when its result is asked for
    parts.push_back(
        std::async(i ? std::launch::async : std::launch::deferred, [&, i] {
          return RunStates(*worlds.ForThread(), Data(i), program,
                           states * i / threads, states * (i + 1) / threads,
                           columns);
        }));
  }

  Results results;
  for (auto& part : parts) results.errors.merge(part.get());
  for (Column& column : columns) {
    results.tables.push_back(std::move(column).Padded());
  }
  return results;
}

}  // namespace mujoco_parity
