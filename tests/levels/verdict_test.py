"""What stands between a run without findings and a `match`."""

import dataclasses
import json
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import numpy as np

from mujoco_parity.core.record import Overflow
from mujoco_parity.engines import backend
from mujoco_parity.engines.reference import pipeline
from tests import cpu
from tests import fixture

_MJM = fixture.model('damped_pendulum')


class VerdictTest(fixture.TestCase):
  @parameterized.parameters(
    (Overflow.CONTACTS, 'overflow'),
    (Overflow.ROWS, 'overflow'),
    (Overflow.HEIGHT_FIELD, 'contact_cap'),
    (Overflow.OTHER, 'overflow'),
  )
  def test_an_overflow_in_one_state(self, bit, cause):
    def change(record):
      record.overflow[0] = bit

    result = cpu.check(_MJM, cpu.faulty(record=change), steps=20)
    self.assertEqual((result.verdict, result.cause.id), ('inconclusive', cause))
    self.assertEqual(result.ledger['qacc'].not_compared, 1)

  def test_a_declared_output_that_is_missing(self):
    def change(record):
      del record.arrays['qfrc_bias']

    engine = cpu.faulty(record=change)
    engine.output_names = lambda _: ['xpos', 'qfrc_bias']
    result = cpu.check(_MJM, engine, steps=5)
    self.assert_verdict(result, 'inconclusive')
    self.assertIn('declares that it computes qfrc_bias', result.reason)

  def test_an_output_of_another_shape(self):
    def change(record):
      record.arrays['qfrc_bias'] = np.tile(record.arrays['qfrc_bias'], 2)

    result = cpu.check(_MJM, cpu.faulty(record=change), steps=5)
    self.assert_verdict(result, 'inconclusive')
    self.assertIn('qfrc_bias', result.reason)

  def test_an_overflow_in_a_state_that_only_the_rollout_visits(self):
    def damp(mjm):
      mjm.dof_damping *= 3

    def change(record):
      record.overflow[:] = Overflow.ROWS * (record.states['time'][:, 0] > 0)

    engine = cpu.faulty(model=damp, record=change)
    accept = self.accept({'qfrc_passive': 1, 'step.*': 1})
    result = cpu.check(_MJM, engine, levels=(3,), accept=accept)
    self.assert_verdict(result, 'inconclusive')

  @parameterized.parameters(
    ((1,), ('integrator', 'rollout')), ((1, 2), ('rollout',)), ((1, 2, 3), ())
  )
  def test_a_level_that_is_not_run_is_not_judged(self, levels, stages):
    result = cpu.check(_MJM, steps=10, levels=levels)
    self.assert_verdict(result, 'match')
    self.assertEqual(result.coverage.stages_not_judged, stages)

  def test_mujocos_own_rollout_is_held_to_its_fresh_steps(self):
    rollout = pipeline.rollout

    def stale(*arguments, **options):
      trajectory, trouble = rollout(*arguments, **options)
      after = dict(trajectory.after)
      if 'sensordata' in after and not options:
        after['sensordata'] = np.roll(after['sensordata'], 1, axis=0)
      return dataclasses.replace(trajectory, after=after), trouble

    with mock.patch.object(pipeline, 'rollout', stale):
      (finding,) = {f.cause.id for f in cpu.check(_MJM, steps=40).findings}
    self.assertEqual(finding, 'stale_reference')


class RefusalTest(fixture.TestCase):
  """Here `json` stands for an engine's package."""

  def _check(self, fail):
    def change(record):
      with backend.refusing('the engine', 'json'):
        fail(record)

    return cpu.check(_MJM, cpu.faulty(record=change), steps=2)

  def test_an_error_within_the_engine_is_its_refusal(self):
    result = self._check(lambda _: json.loads('['))
    self.assert_verdict(result, 'inconclusive')
    self.assertStartsWith(result.reason, 'the engine refuses the model')

  @parameterized.named_parameters(
    ('our_own', lambda record: record.states['nothing'], KeyError),
    ('a_library_of_ours', lambda record: record.join([]), IndexError),
    ('numpy', lambda record: np.stack([]), ValueError),
    (
      'called_by_the_engine',
      lambda record: json.loads('1', parse_int=record.states.__getitem__),
      KeyError,
    ),
  )
  def test_an_error_of_ours_is_raised(self, fail, error):
    with self.assertRaises(error):
      self._check(fail)


if __name__ == '__main__':
  absltest.main()
