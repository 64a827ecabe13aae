"""A sensor that reads another contact is told from one that reads nonsense."""

import itertools

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from tests import cpu
from tests import fixture


def _model(slots=1, reduce='none'):
  text = (fixture.CASES / 'warp_contact_sensor_unsorted.xml').read_text()
  text = text.replace('num="2"', f'num="{slots}" reduce="{reduce}"')
  mjm = mujoco.MjModel.from_xml_string(text)
  mjm.geom_size[2, 0] += 1e-4  # so that one contact is the deepest
  return mjm


def _race(record):
  """On CUDA, a sensor's order is not even that of the contacts."""
  return record.replace(contacts=record.contacts[:, ::-1].copy(), rows=None)


def _nonsense(record):
  record.arrays['sensordata'][:, 1] += 0.01


def _in_runs(change, pattern):
  """Returns a GPU that makes a change only in some of its runs."""
  runs = iter(pattern)
  engine = cpu.faulty(record=lambda record: next(runs) and change(record))
  return type('OnGpu', (engine,), {'device': 'cuda:0'})


def _finding(mjm, engine, **options):
  options = {'keyframe': 0, 'steps': 1, 'levels': (1,), **options}
  return cpu.check(mjm, engine, **options).findings[0]


_PATTERNS = (
  ('always', [True]),
  ('never_again', [True] + [False] * 999),
  ('at_times', [True, True, False]),
)


class OrderTest(parameterized.TestCase):
  @parameterized.named_parameters(*_PATTERNS)
  def test_another_contact_is_named_however_often_it_shows(self, pattern):
    finding = _finding(_model(), _in_runs(_race, itertools.cycle(pattern)))
    self.assertEqual(finding.cause.id, 'contact_order')
    self.assertEqual(finding.wrong, 'neither')

  @parameterized.named_parameters(*_PATTERNS)
  def test_a_reading_of_no_contact_is_not(self, pattern):
    finding = _finding(_model(), _in_runs(_nonsense, itertools.cycle(pattern)))
    self.assertIn(finding.cause and finding.cause.id, (None, 'scatter'))
    self.assertNotEqual(finding.wrong, 'neither')

  def test_a_sorted_sensor_must_keep_its_order(self):
    def swap(record):
      record.arrays['sensordata'] = np.roll(record.arrays['sensordata'], 5, 1)

    finding = _finding(_model(2, 'mindist'), cpu.faulty(record=swap))
    self.assertIsNone(finding.cause)

  @parameterized.parameters((0, 'neither'), (0.1, 'backend'))
  def test_a_reading_that_only_a_rollout_shows(self, error, wrong):
    def swap(after):
      after['sensordata'] = np.roll(after['sensordata'], 5, 1) + error

    engine = cpu.faulty(rollout=swap)
    finding = _finding(_model(2), engine, levels=(1, 2, 3), steps=4)
    self.assertEqual(finding.field, 'rollout.sensordata')
    self.assertEqual(finding.wrong, wrong, finding.wrong_evidence)


if __name__ == '__main__':
  absltest.main()
