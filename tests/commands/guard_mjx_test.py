"""The guard under JAX's transformations, in each of the ways to keep a ring."""

import functools
import tempfile

from absl.testing import absltest
from absl.testing import parameterized
import jax
import jax.numpy as jnp
from mujoco import mjx
import numpy as np

import mujoco_parity
from mujoco_parity.io import incidents
from tests import blowups
from tests import tiers
from tests.blowups import WORLD
from tests.blowups import WORLDS

_STEPS = 100


def _double(m, d):
  """Stands in for an unstable step, which would take long to compile."""
  gain = -1 - 0.05 * (m.dof_armature[1] < 0.005)
  return d.replace(qvel=gain * d.qvel, qacc_warmstart=500 * d.qvel)


def _batch(armature=0.0015, qvel=10.0):
  mjm = blowups.model()
  m = mjx.put_model(mjm)
  axes = jax.tree.map(lambda _: None, m).replace(dof_armature=0)
  values = jnp.tile(m.dof_armature, (WORLDS, 1)).at[WORLD, 1].set(armature)
  d = mjx.make_data(mjm)
  d = jax.vmap(lambda _: d.replace(qvel=d.qvel.at[1].set(qvel)))(values)
  return mjm, m.replace(dof_armature=values), axes, d


def _in_python(guard, m, axes, d, step=_double, steps=_STEPS):
  step = jax.jit(jax.vmap(step, (axes, 0)))
  for _ in range(steps):
    guard.watch(d)
    d = step(m, d)


def _scanned(carries, inside, guard, m, axes, d):
  """Returns a scan that is inside the vmap, or around it."""

  def run(step, m, d):
    def once(carried, _):
      d, ring = carried
      return (step(m, d), guard.watch(d, ring)), None

    ring = guard.ring(d) if carries else None
    return jax.lax.scan(once, (d, ring), length=_STEPS)[0][0].qvel

  whole = functools.partial(run, jax.vmap(_double, (axes, 0)))
  if inside:
    whole = jax.vmap(functools.partial(run, _double), (axes, 0))
  return jax.jit(whole)(m, d)


class GuardTest(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    self.out = self.enter_context(tempfile.TemporaryDirectory())

  @parameterized.parameters(
    _in_python,
    *(
      [functools.partial(_scanned, carries, inside)]
      for carries in (False, True)
      for inside in (False, True)
    ),
  )
  def test_a_runaway_is_caught_with_its_steps_and_its_world(self, loop):
    mjm, m, axes, d = _batch()
    with mujoco_parity.Guard(mjm, m, out=self.out) as guard:
      loop(guard, m, axes, d)
    self.assertEqual(guard.counts['incidents'], 1)
    (found,) = map(incidents.load, guard.incidents)
    self.assertEqual((found.kind, found.world), ('runaway', WORLD))
    self.assertEqual((found.step, found.worlds), (95, WORLDS))
    # the first is the calm state that was kept aside
    np.testing.assert_array_equal(found.steps, [0, *range(32, 96)])
    np.testing.assert_allclose(
      found.parts['qvel'][:, 1], 10 * (-1.05) ** found.steps, rtol=1e-4
    )
    self.assertAlmostEqual(found.edits['dof_armature'].values.item(), 0.0015)

  @tiers.scheduled
  def test_a_stiff_servo_is_explained(self):
    mjm, m, axes, d = _batch(qvel=1.0)
    with mujoco_parity.Guard(mjm, m, out=self.out) as guard:
      _in_python(guard, m, axes, d, mjx.step, 30)
    (result,) = mujoco_parity.check(*guard.incidents).results
    found = result.extra['incident']
    self.assertEqual((result.backend, found['origin']), ('mjx', 'model'))
    self.assertTrue(found['replays'])
    self.assertEqual(found['overrides'], ['opt.integrator=implicitfast'])


if __name__ == '__main__':
  absltest.main()
