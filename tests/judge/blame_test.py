"""The status that each number out of tolerance ends with."""

from absl.testing import absltest
from absl.testing import parameterized
import numpy as np

from mujoco_parity.core import ledger
from mujoco_parity.core import states
from mujoco_parity.core.ledger import Doubt
from mujoco_parity.core.ledger import Status
from mujoco_parity.io import accepted
from mujoco_parity.judge import blame
from mujoco_parity.judge import findings
from mujoco_parity.judge import summary
from tests import samples

_MJM = samples.model('sensed')


def _off(state=0, error=100.0, element=1, **columns):
  """One number, whose tolerance is 1."""
  value = np.nan if error == np.inf else error
  return ledger.excesses(
    state=[state], error=error, value=value, element=element, **columns
  )


def _settled(found, bounds=None, count=10, whole=()):
  accounts = {}
  for name, listed in found.items():
    excess = np.concatenate([_off()[:0], *listed])
    error = np.zeros(count)
    np.maximum.at(error, excess['state'], excess['error'])
    accounts[name] = ledger.Account(error, np.zeros(count, np.int8), excess)
  bare = ledger.Ledger.bare(_MJM, states.initial(_MJM).repeat(count), accounts)
  entries = tuple(
    accepted.Entry('*', '*', name, ('*',), bound, 'known')
    for name, bound in (bounds or {}).items()
  )
  unsettled = ledger.Ledger(**{**vars(bare), 'whole': frozenset(whole)})
  return blame.settle(unsettled, accepted.Accepted(entries))


def _statuses(settled, name):
  return [Status(each) for each in settled.accounts[name].excess['status']]


class BlameTest(parameterized.TestCase):
  def test_a_failure_excuses_what_follows_it_only_in_its_own_state(self):
    settled = _settled({'efc_pos': [_off(0)], 'qacc': [_off(0), _off(1)]})
    self.assertEqual(_statuses(settled, 'efc_pos'), [Status.FAILED])
    self.assertEqual(
      _statuses(settled, 'qacc'), [Status.FOLLOWS, Status.FAILED]
    )

  @parameterized.parameters(((), Status.FAILED), (['solver'], Status.FOLLOWS))
  def test_an_earlier_stage_excuses_only_one_judged_whole(self, whole, status):
    settled = _settled({'xpos': [_off()], 'qacc': [_off()]}, whole=whole)
    self.assertEqual(_statuses(settled, 'qacc'), [status])

  def test_a_sensor_excuses_no_step(self):
    found = {'sensordata': [_off()], 'step.qvel': [_off()]}
    settled = _settled(found, whole=['integrator'])
    self.assertEqual(_statuses(settled, 'step.qvel'), [Status.FAILED])

  def test_a_geom_pair_excuses_only_itself(self):
    found = {
      'contact.count': [_off(element=1)],
      'contact.dist': [_off(element=1), _off(element=2)],
    }
    self.assertEqual(
      _statuses(_settled(found), 'contact.dist'),
      [Status.FOLLOWS, Status.FAILED],
    )

  @parameterized.parameters((100, Status.FAILED), (99, Status.FOLLOWS))
  def test_what_is_accepted_excuses_nothing(self, bound, status):
    found = {'efc_pos': [_off()], 'qacc': [_off()]}
    settled = _settled(found, {'efc_pos': bound})
    self.assertEqual(_statuses(settled, 'qacc'), [status])

  def test_nor_does_what_restates_it(self):
    names = 'qacc', 'qfrc_constraint', 'qfrc_constraint.given_qacc'
    settled = _settled({name: [_off()] for name in names}, {'qacc': 100})
    self.assertEqual(
      [_statuses(settled, name) for name in names],
      [[Status.ACCEPTED], [Status.FOLLOWS], [Status.FAILED]],
    )

  def test_a_force_stands_if_nothing_else_judges_it(self):
    found = {'qacc': [_off()], 'qfrc_constraint': [_off()]}
    settled = _settled(found, {'qacc': 100})
    self.assertEqual(_statuses(settled, 'qfrc_constraint'), [Status.FAILED])

  def test_one_solve_is_one_finding(self):
    found = {'qacc': [_off(0)], 'qfrc_constraint': [_off(1)]}
    self.assertEqual([f.field for f in findings.of(_settled(found))], ['qacc'])

  def test_a_nan_is_named_where_it_begins_and_never_accepted(self):
    found = {name: [_off(error=np.inf)] for name in ('xpos', 'qfrc_bias')}
    settled = _settled(found, {'*': 1e300})
    self.assertEqual([f.field for f in findings.of(settled)], ['xpos'])
    self.assertEqual(_statuses(settled, 'xpos'), [Status.FAILED])

  def test_a_doubt_is_inherited_but_not_by_a_nan(self):
    doubtful = [_off(state, doubt=Doubt.THRESHOLD) for state in (0, 1)]
    found = {'efc_pos': doubtful, 'qacc': [_off(0), _off(1, np.inf)]}
    settled = _settled(found)
    self.assertEqual(
      _statuses(settled, 'qacc'), [Status.UNDECIDED, Status.FAILED]
    )
    self.assertEqual(summary.undecided(settled), {Doubt.THRESHOLD: 2})

  def test_only_a_stage_that_passed_reads_so(self):
    found = {
      'xpos': [],
      'qfrc_bias': [_off(doubt=Doubt.ILL_CONDITIONED)],
      'qfrc_passive': [_off()],
      'efc_pos': [_off()],
      'qacc': [_off()],
    }
    settled = _settled(found, {'qfrc_passive': 100})
    entry = accepted.Entry('*', '*', 'qfrc_passive', ('*',), 100, 'known')
    listed = findings.of(settled, accepted.Accepted((entry,)))
    self.assertEqual(
      {each.name: each.status for each in summary.stages(settled, listed)},
      {
        'kinematics': 'passed',
        'passive': 'accepted',
        'bias': 'undecided',
        'constraints': 'failed',
        'solver': 'follows',
      },
    )

  def test_the_tail_passes_and_excuses_nothing(self):
    found = {'efc_pos': [_off(error=1.5)], 'qacc': [_off()]}
    settled = _settled(found, count=1000)
    self.assertEqual(_statuses(settled, 'efc_pos'), [Status.PASSED])
    self.assertEqual(_statuses(settled, 'qacc'), [Status.FAILED])
    self.assertEqual(summary.tallies(settled)['efc_pos'].allowances['tail'], 1)

  def test_a_whole_number_has_no_tail(self):
    settled = _settled({'contact.count': [_off(error=2)]}, count=1000)
    self.assertEqual(_statuses(settled, 'contact.count'), [Status.FAILED])

  def test_a_finding_shows_its_worst_state_and_every_element(self):
    listed = [_off(3, 50, element=1), _off(5, 200, element=2), _off(6, 20)]
    (finding,) = findings.of(_settled({'xpos': listed}))
    self.assertEqual((finding.state, finding.failing_states), (5, 3))
    self.assertEqual(finding.elements, {'body upper': 200, 'body box': 50})


if __name__ == '__main__':
  absltest.main()
