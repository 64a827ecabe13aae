"""Randomizations that do not do what they say, and some that do."""

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.core import states as states_lib
from mujoco_parity.core import worlds
from mujoco_parity.engines.reference import constants
from mujoco_parity.tasks import randomization

_WORLDS = 4
_FRICTIONS = [0.3, 0.6, 0.9, 1.2]
_XML = """<mujoco><worldbody>
<geom name="floor" type="plane" size="1 1 1" {floor}/>
<body name="ball" pos="0 0 {height}">
<joint name="lift" type="slide" axis="0 0 1"/>
<inertial pos="0 0 0" mass="1" diaginertia=".001 .001 .001"/>
<geom name="foot" {foot}/></body></worldbody>{more}</mujoco>"""
_PAIR = (
  """<contact><pair geom1="floor" geom2="foot" friction=".8 .8"/></contact>"""
)


def _model(floor='', foot='', more='', height=0.049, shape='size=".05"'):
  return mujoco.MjModel.from_xml_string(
    _XML.format(floor=floor, foot=f'{shape} {foot}', more=more, height=height)
  )


def _states(mjm, **fields):
  """Returns a state a world; each field is (its flat index, its values)."""
  edits = {
    name: worlds.Edit(np.ravel(index), np.reshape(values, (_WORLDS, -1)))
    for name, (index, values) in fields.items()
  }
  number = np.arange(_WORLDS)
  own = constants.completed(mjm, worlds.Worlds(_WORLDS, number, number, edits))
  return states_lib.States(states_lib.initial(mjm).repeat(_WORLDS).parts, own)


def _review(mjm, **fields):
  return randomization.review(mjm, _states(mjm, **fields))


class OverriddenTest(parameterized.TestCase):
  @parameterized.parameters(
    ({}, r'have 1 to 1\.2\. .* 75% .* larger of the two'),
    ({'height': 1}, r'have 1 to 1\.2\. .* 75% '),
    ({'floor': 'priority="1" friction=".5"'}, r'have 0\.5\. .*100%.*priority'),
    ({'more': _PAIR}, r'have 0\.8\. .* 100% .* pair_friction'),
    ({'floor': 'condim="1"', 'foot': 'condim="1"'}, 'condim is 1'),
  )
  def test_a_friction_that_contacts_do_not_take_is_named(self, options, text):
    review = _review(_model(**options), geom_friction=(3, _FRICTIONS))
    (note,) = review.notes
    self.assertStartsWith(
      note, 'warning: geom_friction of foot is randomized from 0.3 to 1.2'
    )
    self.assertRegex(note, text)
    self.assertIsNone(review.reason)

  @parameterized.product(
    floor=('', 'priority="1"', 'friction=".2"', 'friction="2" priority="-1"'),
    more=('', _PAIR),
  )
  def test_it_warns_just_where_mujocos_contacts_have_another(self, floor, more):
    mjm = _model(floor=floor, more=more)
    states, taken = _states(mjm, geom_friction=(3, _FRICTIONS)), []
    for world in range(_WORLDS):
      mjd = states.to_data(mjm, world)
      mujoco.mj_forward(states.model(mjm, world), mjd)
      taken.append(mjd.contact.friction[0, 0])
    warned = bool(randomization.review(mjm, states).notes)
    self.assertEqual(warned, not np.allclose(taken, _FRICTIONS))

  def test_what_overrides_may_be_randomized_itself(self):
    both = np.c_[_FRICTIONS[::-1], _FRICTIONS]
    self.assertEmpty(_review(_model(), geom_friction=([0, 3], both)).notes)

  def test_a_softness_under_another_priority_is_named(self):
    softness = 2, [0.01, 0.02, 0.03, 0.04]
    (note,) = _review(_model(floor='priority="1"'), geom_solref=softness).notes
    self.assertIn('geom_solref of foot', note)
    self.assertEmpty(_review(_model(), geom_solref=softness).notes)

  def test_a_range_of_a_joint_with_no_limit_is_named(self):
    (note,) = _review(_model(), jnt_range=(1, _FRICTIONS)).notes
    self.assertRegex(note, 'jnt_range of lift .* jnt_limited is 0')


class StaleTest(parameterized.TestCase):
  def test_a_ball_that_outgrew_its_bounds_gives_no_match(self):
    review = _review(
      _model(height=0.08), geom_size=(3, [0.05, 0.04, 0.06, 0.08])
    )
    (note,) = review.notes
    self.assertRegex(
      note,
      r'^warning: .*geom_rbound.* foot reaches 0\.03 m .* world 3.* 0\.028',
    )
    self.assertIn('loses contacts', review.reason)

  def test_bounds_that_are_too_large_lose_nothing(self):
    review = _review(_model(), geom_size=(3, [0.05, 0.04, 0.03, 0.02]))
    self.assertEqual(review, randomization.Review())

  @parameterized.parameters('sphere', 'capsule', 'cylinder', 'ellipsoid', 'box')
  def test_our_bounds_are_the_compilers(self, kind):
    small, large = (
      _model(shape=f'type="{kind}" size="{size}"')
      for size in ('.01 .01 .01', '.05 .07 .03')
    )
    sizes = [3, 4, 5], np.tile(large.geom_size[1], (_WORLDS, 1))
    fresh, stale = constants.updated(small, _states(small, geom_size=sizes))
    self.assertEqual(stale, list(constants.BOUNDS))
    for name in stale:
      np.testing.assert_allclose(
        fresh.parameter(small, name)[0], getattr(large, name)
      )

  def test_a_mass_without_its_constants_is_named_with_its_effect(self):
    (note,) = _review(_model(), body_mass=(1, [1.0, 2, 3, 4])).notes
    self.assertRegex(note, r'^warning: .*stale .*body_invweight0.* up to 0\.0')

  def test_a_constant_that_nothing_has_moved_is_not_stale(self):
    review = _review(
      _model(),
      geom_pos=(2, [0, 0.01, 0.02, 0.03]),
      body_invweight0=(3, [1.0] * 4),
    )
    self.assertEmpty(review.notes)


if __name__ == '__main__':
  absltest.main()
