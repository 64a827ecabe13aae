"""Wherever a formula speaks, it gives what a sound MuJoCo gives.

A formula that left a feature out would side with a backend that does the same.
"""

import itertools

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.arbiter import formulas
from mujoco_parity.arbiter import shapes
from mujoco_parity.arbiter.inputs import UnknownError
from mujoco_parity.commands.hunt.generator import plan
from mujoco_parity.commands.hunt.generator import recipes
from mujoco_parity.core import fields
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.io import models
from mujoco_parity.judge import alignment
from mujoco_parity.tasks import choosing
from tests import samples
from tests import tiers

_NUMBERS = 24  # of each field


def _misses(mjm):
  """Returns each field's largest error, over the size of its largest number."""
  engine = evaluator.installed(mjm)
  with models.quiet():
    states = choosing.default(mjm, engine, 12, 0).states.take([-1])
    record = alignment.complete(mjm, pipeline.whole(engine, mjm, states, True))
  given, found = formulas.inputs(mjm, record, 0), {}
  for field in fields.FIELDS:
    if field.name in (*fields.PLACEMENT, 'qacc', 'qfrc_constraint'):
      continue
    truth = formulas.Truth(given, field)
    size = 0.01 + max((abs(value) for *_, value in truth.own), default=0)
    for *at, _ in truth.own[:: 1 + len(truth.own) // _NUMBERS]:
      try:
        miss = truth.miss(*at) / size
      except UnknownError:
        continue
      found[field.name] = max(found.get(field.name, 0), miss)
  return found


class FormulasTest(parameterized.TestCase):
  def _assert_agrees(self, mjm, label=''):
    found = _misses(mjm)
    self.assertEmpty({k: v for k, v in found.items() if v > 2e-5}, label)
    return found

  def test_every_formula_gives_mujocos_numbers(self):
    tested = set()
    for name in ('everything', 'linkage', 'sensed', 'features/machine'):
      tested |= self._assert_agrees(samples.model(name), name).keys()
    mjm = samples.example('humanoid')
    mjm.opt.density, mjm.opt.viscosity, mjm.opt.wind = 500, 0.1, (1, 2, 0)
    tested |= self._assert_agrees(mjm).keys()
    self.assertContainsSubset(
      {*formulas.TABLE, 'efc_aref', 'efc_D', 'efc_force', 'sensordata'},
      tested | {'qacc', 'qfrc_constraint'},
    )

  @tiers.scheduled
  def test_so_it_does_on_generated_models(self):
    planned = itertools.chain.from_iterable(plan.families(2))
    for recipe in itertools.islice(planned, 40):
      try:
        mjm = recipes.compiled(recipe)
      except recipes.UnfitError:
        continue
      with self.subTest(recipe.number):
        self._assert_agrees(mjm, str(recipe))

  @parameterized.parameters('pyramidal', 'elliptic')
  def test_the_optimum_is_that_of_a_converged_mujoco(self, cone):
    mjm = samples.example('contacts')
    mjm.opt.cone = getattr(mujoco.mjtCone, f'mjCONE_{cone.upper()}')
    mjm.opt.tolerance, mjm.opt.impratio = 0, 3
    engine = evaluator.installed(mjm)
    states = choosing.default(mjm, engine, 100, 0).states.take([49])
    record = pipeline.whole(engine, mjm, states, False)
    given = formulas.inputs(mjm, alignment.complete(mjm, record), 0)
    self.assertNotEmpty(given.contacts)
    exact = formulas.TABLE['qacc'].values(given)
    np.testing.assert_allclose(exact, given['qacc'], 1e-5, 1e-5)

  def test_a_feature_without_a_formula_is_named(self):
    mjm = samples.example('humanoid')
    mjm.opt.density, mjm.geom_fluid[1, 0] = 1, 1
    engine = evaluator.installed(mjm)
    states = choosing.default(mjm, engine, 2, 0).states
    given = formulas.inputs(mjm, pipeline.whole(engine, mjm, states, False), 0)
    with self.assertRaisesRegex(UnknownError, 'geom_fluid'):
      formulas.Truth(given, fields.BY_NAME['qfrc_passive']).at(0, 0)


_GEOMS = {
  'sphere': 'size=".06"',
  'capsule': 'size=".03 .07"',
  'ellipsoid': 'size=".04 .06 .09"',
  'cylinder': 'size=".05 .06"',
  'box': 'size=".04 .06 .08"',
  'mesh': 'mesh="wedge"',
}


def _two(first, second, rng):
  geoms = ''.join(
    f'<geom type="{name}" {_GEOMS[name]} pos="{pos}" quat="{quat}"/>'
    for name in (first, second)
    for pos, quat in [
      (' '.join(map(str, rng.normal(0, 0.05, n))) for n in (3, 4))
    ]
  )
  mjm = mujoco.MjModel.from_xml_string(f"""<mujoco><asset>
    <mesh name="wedge" scale=".05 .05 .05"
      vertex="-1 -1 -1 1 -1 -1 -1 1 -1 1 1 -1 0 -1 1 0 1 1"/></asset>
    <worldbody>{geoms}</worldbody></mujoco>""")
  mujoco.mj_kinematics(mjm, mjd := mujoco.MjData(mjm))
  return [
    shapes.Shape(mjm, at, mjd.geom_xpos[at], mjd.geom_xmat[at].reshape(3, 3))
    for at in range(2)
  ]


class SeparationTest(parameterized.TestCase):
  @parameterized.parameters(itertools.combinations_with_replacement(_GEOMS, 2))
  def test_no_direction_has_a_wider_gap_and_the_points_touch(self, *names):
    rng = np.random.default_rng(0)
    for _ in range(3):
      first, second = _two(*names, rng)
      found = shapes.between(first, second)
      self.assertLess(found.doubt, 1e-6)

      def gap(way, first=first, second=second):
        return -second.reach(-way) - first.reach(way)

      self.assertAlmostEqual(gap(found.normal), found.dist, 9)
      ways = (
        found.normal + rng.normal(size=(40, 3)) * rng.random((40, 1)) ** 4 * 9
      )
      widest = max(gap(shapes.unit(way)) for way in ways)
      self.assertLessEqual(widest, found.dist + 1e-6)
      on_second = found.on_first + found.dist * found.normal
      self.assertAlmostEqual(first.outside(found.on_first), 0, 4)
      self.assertAlmostEqual(second.outside(on_second), 0, 4)


if __name__ == '__main__':
  absltest.main()
