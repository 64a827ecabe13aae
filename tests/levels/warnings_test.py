"""Notes on capacities and on the order of contacts, and named refusals."""

import pathlib

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.engines import refusals
from tests import fixture

_SENSOR = 'subtree1="ladder" num="2" data="found dist pos"'


def _notes(model, word, **options):
  result = fixture.check(model, keyframe=0, steps=1, levels=(1,), **options)
  assert result.verdict == 'match', fixture.lines(result)
  return '\n'.join(note for note in result.notes if word in note)


def _ladder(sensor):
  """Returns a model with two contacts, which the engines list in two orders."""
  text = pathlib.Path(fixture.case('warp_contact_sensor_unsorted')).read_text()
  sites = '<site name="all" size="2"/><site name="low" size=".1"/>'
  text = text.replace('<worldbody>', f'<worldbody>{sites}')
  return mujoco.MjModel.from_xml_string(text.replace(_SENSOR, sensor))


class CapacityTest(absltest.TestCase):
  def test_it_names_the_option_and_both_sizes(self):
    notes = _notes(fixture.case('warp_default_capacity'), 'make_data')
    self.assertRegex(notes, 'njmax=80.* has 64')
    self.assertNotIn('nconmax', notes)

  def test_contacts(self):
    balls = ''.join(f'<geom size=".05" pos="{i} 0 0"/>' for i in range(50))
    model = mujoco.MjModel.from_xml_string(f"""
      <mujoco>
        <default><geom condim="1"/></default>
        <worldbody>
          <geom type="plane" size="1 1 1"/>
          <body pos="0 0 .0499"><joint type="slide"/>{balls}</body>
        </worldbody>
        <keyframe><key/></keyframe>
      </mujoco>""")
    notes = _notes(model, 'make_data')
    self.assertRegex(notes, 'nconmax=50.* has 48')
    self.assertNotIn('njmax', notes)

  def test_one_busy_state_among_many(self):
    mjm = mujoco.MjModel.from_xml_path(fixture.case('warp_default_capacity'))
    qpos = np.tile(mjm.qpos0, (600, 1))
    qpos[np.arange(600) != 301, 2] += 1
    result = fixture.check(mjm, states={'qpos': qpos}, levels=(1,))
    self.assertIn('njmax=80', ' '.join(result.notes))

  def test_a_capacity_that_the_user_gave_has_no_default(self):
    model = fixture.case('warp_default_capacity')
    self.assertEmpty(_notes(model, 'make_data', njmax=256))


class ContactOrderTest(parameterized.TestCase):
  @parameterized.parameters(
    (_SENSOR, 'another order in 1 of 1 states;'),
    ('site="all" num="2" data="pos"', 'another order in 1 of 1 states;'),
    ('num="1" data="dist"', 'up to 2 contacts match it, and num is 1'),
  )
  def test_it_reaches_a_sensor(self, sensor, text):
    notes = _notes(_ladder(sensor), 'order')
    self.assertRegex(notes, f'sensor touching: .*{text}')

  @parameterized.parameters(
    f'{_SENSOR} reduce="mindist"',
    'subtree1="ladder" num="1" data="found"',
    'body1="ladder" num="1" data="pos"',
    'subtree1="ladder" geom2="floor" num="1" data="pos"',
    'site="low" num="1" data="pos"',
  )
  def test_it_does_not(self, sensor):
    self.assertEmpty(_notes(_ladder(sensor), 'order'))


class RefusalTest(parameterized.TestCase):
  @parameterized.parameters(
    ("['mjSENS_CONTACT'] not supported.", 'sensor touching'),
    ('Contact sensor with subtree matching', 'sensor touching'),
    ('(mjtGeom.mjGEOM_PLANE, 5) collisions', 'geom floor, geom wall'),
  )
  def test_it_names_the_elements(self, message, named):
    reason = f'it refuses the model: {message}'
    self.assertEndsWith(
      refusals.with_elements(_ladder(_SENSOR), reason), f': {named})'
    )

  def test_an_option_has_no_elements(self):
    reason = 'it refuses the model: mjSOL_PGS is unsupported.'
    self.assertEqual(refusals.with_elements(_ladder(_SENSOR), reason), reason)


if __name__ == '__main__':
  absltest.main()
