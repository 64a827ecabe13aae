// The Python module of the judge; see core/compiled.py. Besides judging plans,
// it applies single rules to a batch, for rollouts, experiments and --also.

#include "cc/judge/bindings.h"

#include "cc/judge/alignment.h"
#include "cc/judge/contacts.h"
#include "cc/judge/rows.h"
#include "cc/judge/solver.h"

namespace mujoco_parity::judge {
namespace {

using Names = std::vector<std::string>;
using Indices = std::vector<size_t>;

// Returns the rows of a matrix.
std::vector<Numbers> Split(py::handle values) {
  const Array array = ToArray(values);
  if (array.ndim() != 2) throw std::invalid_argument("a matrix is needed");
  std::vector<Numbers> rows(array.shape(0));
  const double* next = array.data();
  for (Numbers& row : rows) {
    row.assign(next, next + array.shape(1));
    next += row.size();
  }
  return rows;
}

// Returns a matrix, padded with NaN.
Array Stack(const std::vector<Numbers>& rows) {
  size_t width = 0;
  for (const Numbers& row : rows) width = std::max(width, row.size());
  Array array({rows.size(), width});
  double* next = array.mutable_data();
  for (const Numbers& row : rows) {
    std::fill(std::copy(row.begin(), row.end(), next), next + width, NAN);
    next += width;
  }
  return array;
}

// Calls `rule` with each state's parameters and arrays. Returns the arrays
// `wanted`, as the rule leaves them.
py::dict Map(const Model& m, py::handle edits, py::handle arrays,
             const Names& wanted,
             const std::function<void(const Parameters&, Arrays&)>& rule) {
  py::list kept;
  const Batch batch = ToBatch(arrays, kept);
  const std::vector<Edit> changes = ToEdits(edits, kept);
  World world(m, changes);
  Arrays one;
  const std::vector<Key> keys(wanted.begin(), wanted.end());
  std::vector<std::vector<Numbers>> results(keys.size());
  for (size_t state = 0; state < batch.states; ++state) {
    world.Load(state);
    batch.Load(state, one);
    rule(world, one);
    for (size_t i = 0; i < keys.size(); ++i) results[i].push_back(one[keys[i]]);
  }
  py::dict found;
  for (size_t i = 0; i < keys.size(); ++i) {
    found[wanted[i].c_str()] = Stack(results[i]);
  }
  return found;
}

// The same, for a rule that returns its one result.
py::object MapTo(
    const Model& m, py::handle edits, py::handle arrays,
    const std::function<Numbers(const Parameters&, Arrays&)>& rule) {
  return Map(m, edits, arrays, {"result"},
             [&](const Parameters& own, Arrays& one) {
               one.Put("result") = rule(own, one);
             })["result"];
}

// Returns the errors, the allowances and the excesses of some states.
py::tuple FromAccounts(const std::vector<Account>& accounts) {
  Numbers errors;
  std::vector<Allowance> allowances;
  std::vector<Excess> excess;
  for (const Account& account : accounts) {
    for (const Excess& each : account.excess) {
      excess.emplace_back(each).state = errors.size();
    }
    errors.push_back(account.error);
    allowances.push_back(account.allowance);
  }
  Thin(excess);
  return py::make_tuple(FromVector<double>(errors),
                        FromVector<int8_t>(allowances),
                        FromVector<Excess>(excess));
}

// A Dense for each state of a batch.
struct Denses {
  Denses(py::handle field, py::handle reference, py::handle value,
         py::handle terms)
      : rule(ToRule(field)), ours(Split(reference)), theirs(Split(value)) {
    const auto summed = Split(terms);
    for (size_t i = 0; i < ours.size(); ++i) {
      states.emplace_back(rule).Start(ours[i], theirs.at(i), summed.at(i));
    }
  }
  Denses(const Denses&) = delete;

  // Calls a method in some states, each with its row of `values`.
  template <void (Dense::*kMethod)(const Numbers&)>
  void In(const Indices& some, py::handle values) {
    const auto rows = Split(values);
    for (size_t i = 0; i < some.size(); ++i) {
      (states.at(some[i]).*kMethod)(rows.at(i));
    }
  }

  template <const Numbers& (Dense::*kPart)() const>
  Array Get() const {
    std::vector<Numbers> rows;
    for (const Dense& each : states) rows.push_back((each.*kPart)());
    return Stack(rows);
  }

  const Rule rule;
  const std::vector<Numbers> ours, theirs;
  std::vector<Dense> states;
};

void DefineDense(py::module_& module) {
  py::class_<Denses>(module, "Dense", py::module_local())
      .def(py::init<py::handle, py::handle, py::handle, py::handle>())
      .def("widen", &Denses::In<&Dense::Widen>)
      .def("prefer", &Denses::In<&Dense::Prefer>)
      .def("value", &Denses::Get<&Dense::value>)
      .def("reference", &Denses::Get<&Dense::reference>)
      .def("table", &Denses::Get<&Dense::table>)
      .def("tolerances",
           [](const Denses& self) {
             std::vector<Tolerance> all;
             for (const Dense& each : self.states) {
               const auto& own = each.tolerances();
               all.insert(all.end(), own.begin(), own.end());
             }
             return FromVector<Tolerance>(all);
           })
      .def("failing",
           [](const Denses& self) {
             std::vector<uint8_t> flags;
             for (const Dense& each : self.states)
               flags.push_back(each.Failing());
             return FromVector<bool>(flags);
           })
      .def("allow",
           [](Denses& self, int8_t code, py::handle room) {
             const auto rows = Split(room);
             for (size_t i = 0; i < rows.size(); ++i) {
               self.states.at(i).Allow(Allowance{code}, rows[i]);
             }
           })
      .def("widen_by",
           [](Denses& self, int8_t code, py::handle moved, py::handle caps) {
             const auto rows = Split(moved), limits = Split(caps);
             for (size_t i = 0; i < rows.size(); ++i) {
               self.states.at(i).WidenBy(Allowance{code}, rows[i],
                                         limits.at(i));
             }
           })
      .def("shadow_natively",
           [](Denses& self, py::handle single, py::handle exact) {
             const auto ours = Split(single), theirs = Split(exact);
             for (size_t i = 0; i < ours.size(); ++i) {
               self.states.at(i).ShadowNatively(ours[i], theirs.at(i));
             }
           })
      .def("account", [](const Denses& self) {
        std::vector<Account> accounts(self.states.size());
        for (size_t i = 0; i < accounts.size(); ++i) {
          self.states[i].Enter(accounts[i]);
        }
        return FromAccounts(accounts);
      });

  module.def("gaps", [](py::handle value, py::handle reference, size_t width,
                        double bad) {
    const Array one = ToArray(value), two = ToArray(reference);
    if (one.ndim() != 2 || !width || one.shape(1) % width ||
        two.size() != one.size()) {
      throw std::invalid_argument("the shapes do not fit");
    }
    Array gaps({size_t(one.shape(0)), one.shape(1) / width});
    double* out = gaps.mutable_data();
    for (size_t at = 0, size = one.size(); at < size; at += width) {
      *out++ = Gap(one.data() + at, two.data() + at, width, bad);
    }
    return gaps;
  });
}

void DefineRecords(py::module_& module) {
  module.def(
      "complete", [](const Model& m, py::handle edits, py::handle arrays) {
        return Map(
            m, edits, arrays, {std::begin(kCompleted), std::end(kCompleted)},
            [&](const Parameters& own, Arrays& one) { Complete(m, own, one); });
      });
  module.def("assemble", [](const Model& m, py::handle reads) {
    return Map(m, py::tuple(), reads,
               {"efc", "qfrc_bias", "qfrc_constraint.given_qacc", "unstable",
                "constrained"},
               [](const Parameters&, Arrays& one) {
                 Assemble(one.Sized("failed", 1)[0], one);
               });
  });
  module.def("jitter", [](const Model& m, py::handle arrays, py::dict shapes,
                          py::handle patterns, int sample) {
    const auto jitter = ToJitter(m, shapes, patterns);
    const auto names = py::list(shapes).cast<Names>();
    Arrays moved;
    return Map(m, py::tuple(), arrays, names,
               [&](const Parameters&, Arrays& one) {
                 jitter->Move(sample, one, moved);
                 std::swap(one, moved);
               });
  });
  module.def("terms", [](const Model& m, py::handle edits, py::handle arrays,
                         py::handle reference, const std::string& name) {
    py::list kept;
    const Batch batch = ToBatch(reference, kept);
    Arrays ours;
    size_t state = 0;
    return MapTo(m, edits, arrays, [&](const Parameters& own, Arrays& given) {
      if (state < batch.states) batch.Load(state++, ours);
      return Terms(m, own, ours, given).Of(Terms::Find(name), {});
    });
  });
}

void DefineSolver(py::module_& module) {
  module.def("unseen_in_step", [](const Model& m, py::handle arrays) {
    return MapTo(m, py::tuple(), arrays, [&](const Parameters&, Arrays& one) {
      return UnseenInStep(m, one.Sized("qacc", m.nv),
                          one.Sized("constrained", 1)[0]);
    });
  });
  module.def("unseen_in_sensors", [](const Model& m, py::handle arrays) {
    return MapTo(m, py::tuple(), arrays, [&](const Parameters&, Arrays& one) {
      return UnseenInSensors(m, one.Sized("sensordata", m.nsensordata),
                             one.Sized("constrained", 1)[0]);
    });
  });
  module.def("allow_in_step", [](double timestep, int8_t code, py::handle room,
                                 Denses& qvel, Denses& qpos) {
    const auto rows = Split(room);
    for (size_t i = 0; i < rows.size(); ++i) {
      AllowInStep(timestep, Allowance{code}, rows[i], &qvel.states.at(i),
                  &qpos.states.at(i));
    }
  });
}

// Returns the collider ids of a pair's code.
std::pair<int, int> Colliders(const Model& m, int64_t pair) {
  if (pair < 0 ||
      std::max(pair / m.colliders, pair % m.colliders) >= m.ngeom + m.nflex) {
    throw std::out_of_range("no such pair");
  }
  return {pair / m.colliders, pair % m.colliders};
}

void DefineContacts(py::module_& module) {
  module.def("iterative", [](const Model& m, py::handle pairs) {
    std::vector<uint8_t> flags;
    for (const int64_t pair : ToVector<int64_t>(pairs)) {
      const auto [one, two] = Colliders(m, pair);
      flags.push_back(IsIterative(m, one, two));
    }
    return FromVector<bool>(flags);
  });
  // Takes each contact's state, and its columns up to the margin.
  module.def("reach", [](const Model& m, py::handle edits, py::handle states,
                         py::handle contacts) {
    py::list kept;
    const std::vector<Edit> changes = ToEdits(edits, kept);
    World world(m, changes);
    const Indices state = ToVector<size_t>(states);
    const Array rows = ToArray(contacts);
    constexpr size_t kLength = contact::kMargin + 1;
    if (size_t(rows.size()) != state.size() * kLength) {
      throw std::invalid_argument("the shapes do not fit");
    }
    return FromVector<double>(Each(state.size(), [&](size_t i) {
      if (!i || state[i] != state[i - 1]) world.Load(state[i]);
      const double* row = rows.data() + i * kLength;
      return IsListed(m, row) ? Reach(m, world, row) : row[contact::kMargin];
    }));
  });
  module.def(
      "with_surfaces", [](const Model& m, py::handle edits, py::handle arrays) {
        return MapTo(m, edits, arrays, [&](const Parameters& own, Arrays& one) {
          Numbers table;
          WithSurfaces(m, own, one, table);
          return table;
        });
      });
  module.def("active", [](const Model& m, py::handle arrays,
                          size_t row_length) {
    return MapTo(m, py::tuple(), arrays, [&](const Parameters&, Arrays& one) {
      const auto codes = Active(m, one["contact"], one["efc"], row_length);
      return Numbers(codes.begin(), codes.end());
    });
  });
  // Each "state" has the poses, one pair's code, its deepest distance, and the
  // error of its normal.
  module.def(
      "placements", [](const Model& m, py::handle edits, py::handle arrays) {
        std::vector<Tolerance> all;
        Map(m, edits, arrays, {}, [&](const Parameters& own, Arrays& one) {
          const Numbers& pair = one.Sized("pair", 3);
          Colliders(m, pair[0]);
          Placement placement(m, own, one, pair[0], pair[1]);
          placement.AllowForNormal(pair[2]);
          const auto& found = placement.tolerances;
          all.insert(all.end(), found.begin(), found.end());
        });
        return FromVector<Tolerance>(all);
      });
  // Compares one state's contacts alone; returns an account for each field.
  module.def("compare_contacts", [](const Model& m, py::list rules,
                                    py::handle arrays) {
    std::vector<Rule> listed;
    std::vector<Account> accounts(std::size(Contacts::kNames));
    for (size_t i = 0; i < accounts.size(); ++i)
      listed.push_back(ToRule(rules[i]));
    Map(m, py::tuple(), arrays, {}, [&](const Parameters& own, Arrays& one) {
      Contacts contacts(m, own, listed.data());
      contacts.Start(one, one["theirs"]);
      if (one.Has("sample")) contacts.Widen(one["sample"]);
      contacts.Enter(accounts.data());
    });
    return FromAccounts(accounts);
  });
}

// So that a test can hold the codes to Python's.
template <typename Enum>
py::dict Codes(std::initializer_list<std::pair<const char*, Enum>> named) {
  py::dict codes;
  for (const auto& [name, code] : named) codes[name] = int(code);
  return codes;
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  PYBIND11_NUMPY_DTYPE(Tolerance, size, noise, source);
  PYBIND11_NUMPY_DTYPE(Excess, state, element, column, reference, value, error,
                       tolerance, allowance, doubt);
  module.attr("EPSILON") = kEpsilon;
  module.attr("SAFETY") = kSafety;
  module.attr("MOST_NOISE") = kMostNoise;
  module.attr("TINY") = kTiny;
  module.attr("MOST_SAMPLES") = kMostSamples;
  module.attr("FLOAT32_TOLERANCE") = kFloat32Tolerance;
  module.attr("DRIFT") = kDrift;
  module.attr("ALLOWANCES") = Codes<Allowance>({
      {"rounding", Allowance::kRounding},
      {"emulated_shadow", Allowance::kEmulatedShadow},
      {"native_shadow", Allowance::kNativeShadow},
      {"table", Allowance::kTable},
      {"solver_stop", Allowance::kSolverStop},
      {"solver_drift", Allowance::kSolverDrift},
      {"unseen_solve", Allowance::kUnseenSolve},
      {"history_clock", Allowance::kHistoryClock},
      {"convex_search", Allowance::kConvexSearch},
      {"parallel_capsules", Allowance::kParallelCapsules},
      {"near_centers", Allowance::kNearCenters},
      {"turned_normal", Allowance::kTurnedNormal},
      {"contact_threshold", Allowance::kContactThreshold},
  });
  module.attr("DOUBTS") = Codes<Doubt>({
      {"ill_conditioned", Doubt::kIllConditioned},
      {"threshold", Doubt::kThreshold},
      {"disclaimed", Doubt::kDisclaimed},
      {"unbalanced", Doubt::kUnbalanced},
  });
  module.attr("CONTACT_FIELDS") =
      Names(std::begin(Contacts::kNames), std::end(Contacts::kNames));
  module.attr("ROW_FIELDS") =
      Names(std::begin(Rows::kNames), std::end(Rows::kNames));

  py::class_<Model, std::shared_ptr<Model>>(module, "Model", py::module_local())
      .def(py::init([](const py::function& source) {
        return std::make_shared<Model>(
            [&](const std::string& name) { return ToVector(source(name)); });
      }));
  module.def("judge", &JudgePlan);
  DefineDense(module);
  DefineRecords(module);
  DefineSolver(module);
  DefineContacts(module);
}

}  // namespace mujoco_parity::judge
