"""Contacts are matched by geom pair, and then to the nearest point."""

import functools

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import compiled
from mujoco_parity.core import fields
from mujoco_parity.core import states
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge import dense

_SCENE = """<mujoco><option cone="{cone}"/><worldbody>
  <geom name="floor" type="plane" size="1 1 1"/>
  <body pos="0 0 .049"><freejoint/><geom type="box" size=".1 .2 .05"/></body>
  <body pos="1 0 {height}"><freejoint/><geom name="ball" size=".0625"/>
  </body>
</worldbody><contact>{pairs}</contact></mujoco>"""
_BALL = 4  # its contact comes after the four of the box
_POS, _FRAME = batch.CONTACT['pos'], batch.CONTACT['frame']


@functools.cache
def _scene(cone='pyramidal', height=0.06, pairs=''):
  text = _SCENE.format(cone=cone, height=height, pairs=pairs)
  mjm = mujoco.MjModel.from_xml_string(text)
  engine = evaluator.installed(mjm)
  return mjm, pipeline.whole(engine, mjm, states.initial(mjm), False)


def _table(**scene):
  return _scene(**scene)[1].contacts.copy()


def _failed(table, sample=None, **scene):
  mjm, ours = _scene(**scene)
  names = compiled.rules.CONTACT_FIELDS
  rules = [dense.Rule(fields.BY_NAME[name].table, 8, True) for name in names]
  tables = {'contact': ours.contacts, 'theirs': table}
  if sample is not None:
    tables['sample'] = sample
  errors, _, _ = compiled.rules.compare_contacts(
    compiled.model(mjm), rules, ours.arrays | tables
  )
  return [name for name, error in zip(names, errors, strict=True) if error > 1]


def _spun(table, angle):
  """Turns the tangents about the normal."""
  cos, sin = np.cos(angle), np.sin(angle)
  turn = np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]])
  table[0, :, _FRAME] = (turn @ table[0, :, _FRAME].reshape(-1, 3, 3)).reshape(
    -1, 9
  )
  return table


class ContactsTest(parameterized.TestCase):
  def test_any_order_either_way_round_and_with_gaps(self):
    table = batch.pad(np.float32(_table()).astype(float), 8)[:, ::-1].copy()
    table[..., :2] = table[..., 1::-1].copy()
    table[..., 8:14] *= -1
    self.assertEmpty(_failed(table))

  def test_two_pairs_of_the_same_geoms_are_told_apart(self):
    pairs = (
      '<pair geom1="floor" geom2="ball" condim="6" friction="1.1 0.5"/>'
      '<pair geom1="floor" geom2="ball" solref="0.03 1"/>'
    )
    table = _table(pairs=pairs)
    self.assertEmpty(_failed(table[:, ::-1].copy(), pairs=pairs))
    first, second = np.flatnonzero(table[0, :, 1] == 2)
    table[0, second] = table[0, first]
    self.assertIn('contact.dim', _failed(table, pairs=pairs))

  def test_a_contact_that_does_not_touch_is_ignored(self):
    table = _table()[:, [0, 1, 2, 3, 4, 4]]
    table[0, -1, batch.DIST] = 0.01
    self.assertEmpty(_failed(table))

  @parameterized.product(
    [
      {'name': name, 'column': batch.CONTACT[name].start}
      for name in 'dim dist pos friction solref solimp solreffriction'.split()
    ],
    contact=[1, _BALL],
    shift=[-1e-4, np.nan],
  )
  def test_one_number_of_one_contact(self, name, column, contact, shift):
    table = _table()
    table[0, contact, column] += shift
    self.assertIn(f'contact.{name}', _failed(table))

  def test_a_normal_that_points_the_other_way(self):
    table = _table()
    table[0, _BALL, _FRAME] *= -1
    self.assertEqual(_failed(table), ['contact.normal'])

  @parameterized.parameters(
    ([0, 1, 2, 3], ['contact.count']),
    ([0, 1, 4], ['contact.count']),
    ([0, 1, 2, 3, 4, 4], ['contact.count']),
    ([0, 1, 2, 2, 4], ['contact.pos']),
  )
  def test_lost_and_repeated_contacts(self, kept, expected):
    self.assertEqual(_failed(_table()[:, kept]), expected)

  @parameterized.parameters((1, False), (3, True))
  def test_fewer_contacts_must_lie_among_mujocos(self, spread, wrong):
    table = _table()[:, [0, _BALL]]
    table[0, 0, _POS.start] *= spread
    self.assertEqual('contact.pos' in _failed(table), wrong)

  @parameterized.parameters(
    ('pyramidal', np.pi / 2, []),
    ('pyramidal', np.pi, []),
    ('pyramidal', 0.3, ['contact.frame']),
    ('elliptic', 0.3, []),
  )
  def test_tangents_up_to_the_symmetry_of_the_cone(self, cone, angle, expected):
    table = _spun(_table(cone=cone), angle)
    self.assertEqual(_failed(table, cone=cone), expected)

  @parameterized.parameters((1e-7, []), (1e-4, ['contact.count']))
  def test_only_a_grazing_contact_may_be_lost(self, depth, expected):
    height = 0.0625 - depth
    table = _table(height=height)
    self.assertLen(table[0], 5)
    self.assertEqual(_failed(table[:, :_BALL], height=height), expected)

  def test_only_a_count_that_a_shadow_reaches_is_allowed(self):
    three, two = _table()[:, 1:], _table()[:, 2:]
    self.assertEmpty(_failed(three, sample=three))
    self.assertEqual(_failed(two, sample=three), ['contact.count'])


if __name__ == '__main__':
  absltest.main()
