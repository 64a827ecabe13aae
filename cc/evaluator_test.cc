#include "cc/evaluator.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <thread>

#include "cc/constraints.h"
#include "cc/error.h"
#include "cc/programs.h"
#include "cc/test_model.h"

namespace mujoco_parity {
namespace {

constexpr double kEpsilon = std::numeric_limits<mjtNum>::epsilon();

Op Call(const char* name) { return {Op::kCall, name}; }
Op Get(const char* name) { return {Op::kGet, name}; }
Op Set(const char* name, const double* values, size_t width = 1) {
  return {Op::kSet, name, values, width};
}

TEST(Model, RoundsToThePrecisionOfTheBuild) {
  const double gravity = Slider()->get()->opt.gravity[2];
  EXPECT_EQ(gravity, sizeof(mjtNum) == 4 ? double{-9.81f} : -9.81);
}

TEST(Model, RefusesAFieldOfTheWrongLength) {
  EXPECT_THROW(Slider({{"body_mass", {1}}}), std::invalid_argument);
}

TEST(Evaluator, EvaluatesEachState) {
  const double force[] = {0, 4};
  const Results results = Evaluator(Slider()).Run(
      {Set("qfrc_applied", force), Call("forward"), Get("qacc"), Get("M")}, 2);
  EXPECT_NEAR(results.tables[0].values[0], -9.81, 40 * kEpsilon);
  EXPECT_NEAR(results.tables[0].values[1], -7.81, 40 * kEpsilon);
  EXPECT_EQ(results.tables[1].values[1], 2);
}

TEST(Evaluator, GivesEachStateItsOwnParameters) {
  const double gravity[] = {-1, -2}, origin[] = {0, 0};
  const std::vector<Op> program = {Call("forward"), Get("qacc")};
  Evaluator evaluator(Slider());
  const Results edited = evaluator.Run(
      program, 2, 2, {{"opt.gravity", {2}, gravity}, {"qpos0", {0}, origin}});
  EXPECT_NEAR(edited.tables[0].values[0], -1, 8 * kEpsilon);
  EXPECT_NEAR(edited.tables[0].values[1], -2, 8 * kEpsilon);
  EXPECT_NEAR(evaluator.Run(program, 1).tables[0].values[0], -9.81, 1e-5);
  EXPECT_THROW(evaluator.Run(program, 1, 1, {{"body_mass", {9}, gravity}}),
               std::invalid_argument);
}

TEST(Evaluator, RollsOutWhereTheStateIsNotWritten) {
  const double qvel[] = {1, NAN, 0};
  const Results results = Evaluator(Slider()).Run(
      {Set("qvel", qvel), Call("step"), Get("qvel")}, 3);
  EXPECT_NEAR(results.tables[0].values[1], 1 - 2 * 0.0981, 8 * kEpsilon);
  EXPECT_NEAR(results.tables[0].values[2], -0.0981, 8 * kEpsilon);
}

TEST(Evaluator, ThreadsGiveTheSameResults) {
  const double qpos[] = {0, -1.5, 0.5, 1.25, -1.125};
  const std::vector<Op> program = {Set("qpos", qpos), Call("forward"),
                                   Get("qacc")};
  Evaluator evaluator(Slider({{"jnt_limited", {1}}}));
  const Results one = evaluator.Run(program, 5),
                three = evaluator.Run(program, 5, 3);
  for (int i = 0; i < 5; ++i) {
    EXPECT_NEAR(three.tables[0].values[i], one.tables[0].values[i], 1e-2);
  }
  EXPECT_GT(three.tables[0].values[4], 0);
}

TEST(Evaluator, RoundsAField) {
  const double qpos[] = {0.1};
  const Results results = Evaluator(Slider()).Run(
      {Set("qpos", qpos), {Op::kRound, "qpos"}, Get("qpos")}, 1);
  EXPECT_EQ(results.tables[0].values[0], double{0.1f});
}

TEST(Evaluator, PadsRowsAndWritesThemByKey) {
  Evaluator evaluator(Slider({{"jnt_limited", {1}}}));
  const double qpos[] = {0, -1.125};
  const Results results =
      evaluator.Run({Set("qpos", qpos), Call("forward"), Get("efc")}, 2);
  const Table& rows = results.tables[0];
  ASSERT_EQ(rows.width, kRowColumns);
  EXPECT_TRUE(std::isnan(rows.values[0]));
  EXPECT_EQ(rows.values[kRowColumns + 1], -0.125);

  std::vector<double> changed(rows.values.get(),
                              rows.values.get() + 2 * kRowColumns);
  changed[kRowColumns + 6] = 5;
  auto aref = [&] {
    return evaluator
        .Run({Set("qpos", qpos), Call("forward"),
              Set("efc_aref", changed.data(), kRowColumns), Get("efc")},
             2)
        .tables[0]
        .values[kRowColumns + 6];
  };
  EXPECT_EQ(aref(), 5);
  changed[kRowColumns] += 1;
  EXPECT_EQ(aref(), rows.values[kRowColumns + 6]);
}

TEST(Evaluator, GradientVanishesOnlyAtTheSolution) {
  const double qpos[] = {-1.125}, qacc[] = {0};
  const Results results =
      Evaluator(Slider({{"jnt_limited", {1}}}))
          .Run({Set("qpos", qpos), Call("forward"), Get("gradient"),
                Set("qacc", qacc), Get("gradient")},
               1);
  const auto &best = results.tables[0].values,
             &other = results.tables[1].values;
  EXPECT_LT(best[0], other[0]);
  EXPECT_LT(std::abs(best[1]), 100 * kEpsilon * std::abs(other[1]));
}

TEST(Evaluator, ReportsEngineErrorsByStateOnEveryThread) {
  const auto model = Slider({{"opt.integrator", {99}}});
  auto fail = [&] {
    const Results results =
        Evaluator(model).Run({Get("qpos"), Call("step"), Get("qpos")}, 2);
    EXPECT_EQ(results.errors.size(), 2u);
    EXPECT_NE(results.errors.at(1).find("integrator"), std::string::npos);
    EXPECT_EQ(results.tables[0].values[1], 0);
    EXPECT_TRUE(std::isnan(results.tables[1].values[1]));
  };
  std::thread other(fail);
  fail();
  other.join();
}

TEST(Evaluator, RefusesAWrongProgram) {
  Evaluator evaluator(Slider());
  const double values[] = {0, 0};
  EXPECT_THROW(evaluator.Run({Call("nothing")}, 1), std::invalid_argument);
  EXPECT_THROW(evaluator.Run({Get("nothing")}, 1), std::invalid_argument);
  EXPECT_THROW(evaluator.Run({Set("qpos", values, 2)}, 1),
               std::invalid_argument);
}

TEST(Worlds, ShareAnArrayThatIsEditedAlikeInAllStates) {
  const auto model = Slider();
  const double values[] = {3, 4};
  const Worlds worlds(
      model->get(), {{"body_mass", {1}, values, 1}, {"qpos0", {0}, values, 2}});
  const auto one = worlds.ForThread(), two = worlds.ForThread();
  one->Load(0);
  two->Load(3);
  EXPECT_EQ(one->get()->body_mass, two->get()->body_mass);
  EXPECT_EQ(one->get()->body_mass[1], 3);
  EXPECT_EQ(model->get()->body_mass[1], 2);
  EXPECT_EQ(one->get()->qpos0[0], 3);
  EXPECT_EQ(two->get()->qpos0[0], 4);
}

TEST(Programs, ShareAThreadsDataAndReturnTheirErrors) {
  Evaluator evaluator(Slider());
  const Programs programs(evaluator, {{Set("qpos", nullptr)}, {Get("qpos")}}, 2,
                          {});
  const double values[] = {5, 6};
  double output = 0;
  auto take = [](void* to, size_t, Span read) noexcept {
    *static_cast<double*>(to) = read.data[0];
    return true;
  };
  auto run = [&](size_t thread, size_t program, size_t size = 1) {
    const Span input{values, size};
    Runner::Call call{thread, program, 0, &input, take, &output, ""};
    return programs.runner()->run(programs.runner()->self, &call);
  };
  EXPECT_EQ(run(1, 0), Runner::kDone);
  EXPECT_EQ(run(1, 1), Runner::kDone);
  EXPECT_EQ(output, 5);
  EXPECT_EQ(run(0, 1), Runner::kDone);
  EXPECT_EQ(output, 0);
  EXPECT_EQ(run(0, 0, 2), Runner::kRefused);
  EXPECT_EQ(run(2, 0), Runner::kRefused);
}

TEST(Guard, ThrowsMujocosError) {
  EXPECT_THROW(Guard([] { mju_error("planted"); }), EngineError);
}

}  // namespace
}  // namespace mujoco_parity
