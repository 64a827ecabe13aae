"""The models that `hunt` generates, and the plan of their features."""

import contextlib
import itertools
import re

from absl.testing import absltest
import mujoco
import numpy as np

from mujoco_parity.commands.check import checking
from mujoco_parity.commands.hunt import steering
from mujoco_parity.commands.hunt.generator import plan
from mujoco_parity.commands.hunt.generator import recipes
from mujoco_parity.commands.hunt.generator import robots
from mujoco_parity.commands.hunt.generator import scene
from mujoco_parity.commands.hunt.generator import worlds
from tests import fixture

_BARE = """<mujoco><worldbody><body><joint/><geom size="0.1"/></body>
</worldbody></mujoco>"""


def _planned(seed, families):
  chosen = itertools.islice(plan.families(seed), families)
  return list(itertools.chain(*chosen))


def _recipe(*features):
  return recipes.Recipe(0, 0, features)


def _names(enum, values):
  return {enum(int(value)).name.partition('_')[2] for value in values}


class FeaturesTest(absltest.TestCase):
  @classmethod
  def setUpClass(cls):
    super().setUpClass()
    cls.base = 'sensor: gyro', 'transmission: hinge', 'actuator: motor'
    cls.models = {
      feature: recipes.compiled(_recipe(*cls.base, feature))
      for feature in recipes.FEATURES
    }

  def test_every_feature_changes_the_model(self):
    def saved(mjm):
      buffer = np.zeros(mujoco.mj_sizeModel(mjm), np.uint8)
      mujoco.mj_saveModel(mjm, None, buffer)
      return buffer.tobytes()

    plain = saved(recipes.compiled(_recipe(*self.base)))
    same = [
      feature
      for feature, mjm in self.models.items()
      if saved(mjm) == plain and not _recipe(feature).per_world
    ]
    self.assertCountEqual(same, self.base)

  def test_every_type_of_mujoco_is_generated(self):
    # what is left needs a plugin or a callback, or is no longer in MJCF
    for enum, array, lacking in (
      (mujoco.mjtJoint, 'jnt_type', ''),
      (mujoco.mjtSensor, 'sensor_type', 'PLUGIN USER'),
      (mujoco.mjtTrn, 'actuator_trntype', 'UNDEFINED'),
      (mujoco.mjtDyn, 'actuator_dyntype', 'USER'),
      (mujoco.mjtGain, 'actuator_gaintype', 'USER'),
      (mujoco.mjtBias, 'actuator_biastype', 'USER'),
      (mujoco.mjtEq, 'eq_type', 'DISTANCE FLEXVERT'),
      (mujoco.mjtWrap, 'wrap_type', 'NONE'),
    ):
      with self.subTest(array):
        used = np.concatenate([getattr(m, array) for m in self.models.values()])
        missing = _names(enum, enum.__members__.values()) - _names(enum, used)
        self.assertEqual(missing, {*lacking.split()})

  def test_every_flag_is_generated(self):
    for enum, name in (
      (mujoco.mjtDisableBit, 'disableflags'),
      (mujoco.mjtEnableBit, 'enableflags'),
    ):
      used = [getattr(mjm.opt, name) for mjm in self.models.values()]
      missing = [
        flag
        for flag, bit in enum.__members__.items()
        if not flag.startswith('mjN') and int(bit) not in used
      ]
      self.assertEmpty(missing)

  def test_rays_meet_models_with_and_without_materials(self):
    models = [
      recipes.compiled(recipes.Recipe(0, number, ('sensor: rangefinder',)))
      for number in range(12)
    ]
    self.assertEqual({mjm.nmat > 0 for mjm in models}, {True, False})
    alphas = np.concatenate([mjm.mat_rgba[:, 3] for mjm in models])
    self.assertEqual({*alphas}, {0, 1})

  def test_only_a_costly_feature_changes_the_trees(self):
    for feature, mjm in self.models.items():
      if not recipes.FEATURES[feature][0].costly:
        self.assertEqual(mjm.tree_dofnum.tolist(), [6, 7, 6], feature)
      elif dofs := re.match(r'size: (\d+)', feature):
        self.assertEqual(mjm.nv, int(dofs[1]))


class ModelTest(fixture.TestCase):
  def test_a_recipe_decides_the_text(self):
    recipe = _recipe('joint: damping', 'equality: weld of sites')
    self.assertEqual(recipes.text(recipe), recipes.text(recipe))
    other = recipes.Recipe(1, 0, recipe.features)
    self.assertNotEqual(recipes.text(recipe), recipes.text(other))

  def test_leaving_a_feature_out_keeps_the_other_numbers(self):
    one = recipes.compiled(_recipe('joint: armature'))
    both = recipes.compiled(_recipe('joint: damping', 'joint: armature'))
    np.testing.assert_array_equal(one.dof_armature, both.dof_armature)

  def test_most_planned_models_are_fit_and_have_contacts(self):
    chosen, touching = _planned(0, 20)[::6], 0
    for recipe in chosen:
      try:
        mjm = mujoco.MjModel.from_xml_string(recipes.text(recipe))
      except recipes.UnfitError:
        continue
      mjd = mujoco.MjData(mjm)
      mujoco.mj_resetDataKeyframe(mjm, mjd, 0)
      mujoco.mj_forward(mjm, mjd)
      touching += mjd.ncon > 0
    self.assertGreater(touching, 0.6 * len(chosen))

  def test_an_unstable_model_is_refused(self):
    stiff = scene.setting(lambda each: each.joints('hinge'), stiffness=1e7)
    group = scene.Group('joint', {'stiff': stiff})
    with absltest.mock.patch.dict(recipes.FEATURES, stiff=(group, 'stiff')):
      with self.assertRaisesRegex(recipes.UnfitError, 'unstable'):
        recipes.text(_recipe('stiff'))

  def test_what_mujoco_does_not_support_is_refused(self):
    with self.assertRaisesRegex(recipes.UnfitError, 'sleeping under RK4'):
      recipes.text(_recipe('integrator: RK4', 'mode: sleep'))

  def test_each_world_has_its_own_values_and_constants(self):
    recipe = _recipe('per world: body_mass', 'per world: opt.timestep')
    job = checking.Job(recipes.compiled(recipe), checking.Request(steps=16))
    batch = worlds.recording(
      job.mjm, recipe.per_world, job.sample().states, recipe.rng('worlds')
    )
    for name in ('body_mass', 'opt.timestep', 'dof_invweight0'):
      self.assertLen(np.unique(batch.edits[name].values, axis=0), batch.worlds)


class PlanTest(absltest.TestCase):
  def test_a_family_shares_its_costly_features(self):
    shapes = [
      {
        tuple(f for f in recipe.features if recipes.FEATURES[f][0].costly)
        for recipe in family
      }
      for family in itertools.islice(plan.families(0), 10)
    ]
    self.assertEqual([len(each) for each in shapes], [1] * 10)
    self.assertGreater(len(set.union(*shapes)), 5)

  def test_steering_beats_chance(self):
    def tried(chosen):
      partners = {}
      for features in chosen:
        plan.add_pairs(partners, features)
      return plan.pairs_tried(partners)

    def unsteered(features):
      groups = [recipes.FEATURES[each][0] for each in features]
      return [
        f'{group.name}: {name}'
        for group in recipes.GROUPS
        for name in rng.permutation([*group.edits])[: groups.count(group)]
      ]

    rng = np.random.default_rng(0)
    planned = [
      [f for f in recipe.features if not recipes.FEATURES[f][0].costly]
      for recipe in _planned(0, 20)
    ]
    chance = [tried(map(unsteered, planned)) for _ in range(8)]
    self.assertGreater(tried(planned), np.mean(chance) + 5 * np.std(chance))

  def test_pairs_are_counted_once(self):
    partners = {}
    three = 'solver: CG', 'sensor: gyro', 'sensor: touch'
    plan.add_pairs(partners, three)
    plan.add_pairs(partners, three[:2])
    self.assertEqual(plan.pairs_tried(partners), 3)
    self.assertEqual(plan.pairs_possible([*three, 'solver: PGS']), 5)


class RobotTest(absltest.TestCase):
  def recipe(self, path, *features):
    snapshot = self.create_tempfile(content=robots.snapshot(str(path), None))
    return recipes.Recipe(0, 0, features, snapshot.full_path)

  def test_a_snapshot_steps_as_its_robot_does(self):
    path = fixture.EXAMPLES / 'arm.xml'
    own = mujoco.MjModel.from_xml_path(str(path))
    copy = mujoco.MjModel.from_xml_string(recipes.text(self.recipe(path)))
    ends = []
    for mjm in (own, copy):
      mjd = mujoco.MjData(mjm)
      mujoco.mj_resetDataKeyframe(mjm, mjd, 0)
      mujoco.mj_step(mjm, mjd, 20)
      ends.append(mjd.qpos)
    np.testing.assert_allclose(*ends, atol=1e-5)

  def test_a_feature_fits_any_robot_or_is_left_out(self):
    bare = self.create_tempfile('bare.xml', _BARE).full_path
    for path, least in (bare, 0.5), (fixture.EXAMPLES / 'humanoid.xml', 0.85):
      recipe, fitted = self.recipe(path), 0
      sizes = {mujoco.MjModel.from_xml_path(str(path)).nv}
      groups = (
        g for g in recipes.GROUPS if g.name not in steering.NOT_FOR_ROBOTS
      )
      features = [f'{g.name}: {name}' for g in groups for name in g.edits]
      for feature in features:
        with contextlib.suppress(recipes.UnfitError):
          sizes.add(recipes.compiled(recipe.having([feature])).nv)
          fitted += 1
      self.assertLen(sizes, 1)
      self.assertGreater(fitted, least * len(features))
    self.assertIn('<gyro', recipes.text(self.recipe(bare, 'sensor: gyro')))


if __name__ == '__main__':
  absltest.main()
