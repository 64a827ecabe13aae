"""Only what passed reads as ok, in the terminal and in JUnit."""

from xml.etree import ElementTree

from absl.testing import absltest
from absl.testing import parameterized

from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.ledger import Status
from mujoco_parity.report import checks
from mujoco_parity.report import coverage as coverage_lib
from mujoco_parity.report import junit
from mujoco_parity.report import ranking

_JUDGED = [each.name.lower() for each in Status if each != Status.NOT_COMPARED]


def _reads_as_ok(name, **parts):
  """Returns whether a stage does so in each of the two reports."""
  result = results.Result('model', 'backend', results.MATCH, 1, **parts)
  words = {stage: word for stage, word, _ in coverage_lib.stage_rows(result)}
  root = ElementTree.fromstring(junit.render(checks.of(result)))
  case = root.find(f'.//testcase[@name="{name}"]')
  return {words.get(name) == 'ok', len(case) == 0}


class StatusTest(parameterized.TestCase):
  @parameterized.parameters(_JUDGED)
  def test_a_stage(self, status):
    stages = (results.Stage('bias', 1, 0.5, status),)
    self.assertEqual(_reads_as_ok('bias', stages=stages), {status == 'passed'})

  @parameterized.parameters(_JUDGED)
  def test_a_rollout_that_stays_close(self, status):
    counts = {each.name.lower(): 0 for each in Status} | {status: 1}
    found = _reads_as_ok(
      'rollout',
      rollout=results.Rollout('agrees', 1e-3, 9, 9, 9, 'native', 0, 0, None),
      ledger={'rollout.qpos': results.Tally(**counts, error=0, allowances={})},
    )
    self.assertEqual(found, {status == 'passed'})

  @parameterized.parameters(
    (9, None, 'DIFFERS'),
    (9, 'known', 'accepted'),
    (8, None, 'drifts'),
  )
  def test_only_a_rollout_that_parts_drifts(self, horizon, accepted, word):
    where = 'rollout', 'rollout.time', 'time', None
    result = results.Result(
      'model',
      'backend',
      results.DIFFERS,
      findings=(results.Finding(3, *where, 0, 1, 0, 1, 9, accepted=accepted),),
      rollout=results.Rollout('fault', 1e-3, 9, horizon, 9, 'native', 0, 0, 0),
    )
    ((_, found, text),) = coverage_lib.stage_rows(result)
    self.assertEqual(found, word)
    self.assertStartsWith(text, f'within 0.001 for {horizon} of 9 steps')

  @parameterized.parameters(*fields.ALSO)
  def test_a_finding_that_was_asked_for_comes_first(self, stage):
    large, asked = (
      results.Finding(1, name, 'qvel', 'dof', None, 0, value, 0, 1, 9)
      for name, value in (('bias', 5), (stage, 1))
    )
    self.assertEqual(ranking.groups([large, asked]), [[asked], [large]])

  def test_a_stage_that_was_not_judged(self):
    coverage = results.Coverage(stages_not_judged=('bias',))
    self.assertEqual(_reads_as_ok('bias', coverage=coverage), {False})


if __name__ == '__main__':
  absltest.main()
