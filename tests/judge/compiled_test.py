"""The compiled judge: its threads, its engines, and what it refuses."""

import os
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import compiled as compiled_lib
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import worlds
from mujoco_parity.core.record import Peak
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.reference import staged
from mujoco_parity.judge import placed
from mujoco_parity.judge.judge import Judge
from mujoco_parity.judge.tolerance import shadows

_SCENE = """<mujoco><option integrator="{}"/><worldbody>
  <geom type="ellipsoid" size=".5 .4 .1"/>
  <body pos="0 0 .14"><freejoint/><geom type="ellipsoid" size=".1 .07 .05"/>
    <body pos="0 0 .2"><joint axis="0 1 0"/><geom size=".03" pos=".1 0 0"/>
      <body pos=".2 0 0"><joint type="ball"/><geom size=".03" pos="0 .1 0"/>
      </body></body>
    <body pos="0 .2 .2"><joint axis="1 0 0"/><geom size=".03" pos="0 .1 0"/>
    </body></body></worldbody></mujoco>"""
_STATES = 40


def _sound(integrator='Euler', count=_STATES):
  """Returns a model, and its record in worlds that each have their own mass."""
  mjm = mujoco.MjModel.from_xml_string(_SCENE.format(integrator))
  rng, rows = np.random.default_rng(0), np.arange(count)
  masses = worlds.Edit(np.array([1]), rng.uniform(1, 2, (count, 1)))
  start = states_lib.initial(mjm).repeat(count)
  states = states_lib.States.of(
    {**start.parts, 'qvel': rng.normal(size=(count, mjm.nv))},
    worlds.Worlds(count, rows, rows, {'body_mass': masses}),
  )
  engine = evaluator.installed(shadows.rounded(mjm))
  return mjm, pipeline.whole(engine, mjm, states, True)


def _judged(mjm, record, threads=1):
  judge = Judge(
    mjm,
    evaluator.installed(mjm),
    shadows.Shadows(mjm, Peak(), 'emulated'),
    staged.Depth.FULL,
  )
  with mock.patch.dict(os.environ, MUJOCO_PARITY_THREADS=str(threads)):
    return judge(record)


def _failing(ledger):
  return {name for name, each in ledger.accounts.items() if len(each.excess)}


class CompiledTest(parameterized.TestCase):
  @parameterized.parameters(np.inf, 0)
  def test_gaps_are_pooled_and_mark_what_is_not_finite(self, bad):
    value = [[1, -3, np.nan, 1, 5, 2, np.inf, 0]]
    reference = [[0, 0, 0, 0, np.nan, 0, np.inf, 0]]
    np.testing.assert_array_equal(
      compiled_lib.rules.gaps(value, reference, 2, bad), [[3, bad or 1, 2, bad]]
    )

  def test_a_sound_record_passes_in_each_world(self):
    self.assertEmpty(_failing(_judged(*_sound())))

  @parameterized.product(integrator=['Euler', 'RK4'], compiled=[True, False])
  def test_threads_and_the_python_loop_give_the_same(
    self, integrator, compiled
  ):
    mjm, record = _sound(integrator, 16)
    record.arrays['qfrc_bias'][::5] *= 1.001
    record.arrays['step.qvel'][::7] += 0.1
    expected = _judged(mjm, record)
    self.assertContainsSubset({'qfrc_bias', 'step.qvel'}, _failing(expected))
    if not compiled:
      self.enter_context(mock.patch.object(evaluator, 'host', lambda: None))
    found = _judged(mjm, record, threads=4)
    self.assertEqual(found.accounts.keys(), expected.accounts.keys())
    for name, one in expected.accounts.items():
      other = found.accounts[name]
      np.testing.assert_allclose(other.error, one.error, 1e-5, 1e-5, True, name)
      for column in ('state', 'element', 'column', 'allowance', 'doubt'):
        np.testing.assert_array_equal(other.excess[column], one.excess[column])

  def test_a_step_may_integrate_the_forces_of_a_branching_tree(self):
    mjm, record = _sound()
    record.arrays['qacc'] += 5
    failing = _failing(_judged(mjm, record))
    self.assertIn('qacc', failing)
    self.assertNotIn('step.qvel', failing)

  def test_a_fault_in_every_number_keeps_the_worst_of_each_state(self):
    mjm, record = _sound(count=200)
    record.arrays['M'] += 1
    excess = _judged(mjm, record, threads=2).accounts['M'].excess
    self.assertLen(set(excess['state']), 200)
    self.assertLen(set(excess['element']), mjm.nC)
    self.assertLessEqual(len(excess), 200 + 17 * mjm.nC)

  def test_a_contact_of_a_geom_that_the_model_lacks(self):
    mjm, record = _sound()
    record.contacts[-1, 0, 1] = mjm.ngeom
    with self.assertRaisesRegex(errors.InconclusiveError, 'the model lacks'):
      _judged(mjm, record, threads=3)

  @parameterized.parameters('xquat', 'M', 'qfrc_bias', 'step.qpos')
  def test_an_array_of_the_wrong_size_is_named(self, name):
    mjm, record = _sound()
    record.arrays[name] = record.arrays[name][:, :-4]
    with self.assertRaisesRegex(errors.InconclusiveError, name):
      _judged(mjm, record)

  def test_an_error_in_python_leaves_any_thread(self):
    mjm, record = _sound('RK4')
    record.arrays['step.qvel'] += 0.1
    with mock.patch.object(
      placed.Placed, '_run', side_effect=KeyboardInterrupt
    ):
      with self.assertRaises(KeyboardInterrupt):
        _judged(mjm, record, threads=4)


if __name__ == '__main__':
  absltest.main()
