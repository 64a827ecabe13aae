"""A change applies, composes, describes and pastes itself."""

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import change as change_lib
from mujoco_parity.core import parameters
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import worlds
from mujoco_parity.core.change import Change

_XML = """<mujoco><option iterations="3"><flag energy="enable"/></option>
  <worldbody><body><joint damping="2"/><geom size=".1" margin=".01"/></body>
  </worldbody>{}</mujoco>"""
_OPTIONS = Change.of(
  'opt.iterations=20',
  'opt.tolerance=1e-9',
  'opt.gravity=0 0,-1.5',
  'opt.integrator=rk4',
  'opt.cone=1',
  'flag.warmstart=disable',
  'flag.energy=disable',
  'backend.tolerance=1e-8',
)


def _model(lines=()):
  return mujoco.MjModel.from_xml_string(_XML.format('\n'.join(lines)))


class ChangeTest(parameterized.TestCase):
  def assert_same(self, first, second):
    for name, value in parameters.of(first).items():
      np.testing.assert_array_equal(value, parameters.get(second, name), name)

  def test_pasted_mjcf_makes_the_change(self):
    pasted = _model(_OPTIONS.paste(_model(), change_lib.mjcf))
    self.assertEqual(pasted.opt, _OPTIONS.model(_model()).opt)
    self.assertNotEqual(pasted.opt, _model().opt)

  def test_pasted_python_makes_the_change(self):
    change, model = _OPTIONS + Change.of('geom_margin=0'), _model()
    lines = change.paste(model, change_lib.python)
    exec('\n'.join(lines), {'model': model, 'mujoco': mujoco})
    self.assert_same(model, change.model(_model()))

  def test_pasted_flags_make_the_change(self):
    flags = _OPTIONS.paste(_model(), change_lib.flags)
    again = Change.of(*(each.removeprefix('--override=') for each in flags))
    self.assert_same(again.model(_model()), _OPTIONS.model(_model()))
    self.assertEqual(again.options, {'tolerance': '1e-8'})

  def test_the_later_of_two_changes_holds(self):
    both = Change.of('opt.iterations=5', 'opt.cone=elliptic')
    both += Change.of('opt.iterations=7')
    self.assertEqual(str(both), 'opt.cone=elliptic and opt.iterations=7')
    self.assertEqual(both.on(_model())[1], ('opt.iterations', '3', '7'))
    self.assertLen({both, Change.of(*reversed(both.overrides))}, 1)
    self.assertFalse(both.without('opt.cone', 'opt.iterations'))

  def test_an_edit_changes_a_copy_on_its_own_side(self):
    mjm = _model()
    change = Change.editing(
      'no damping', lambda m: m.dof_damping.fill(0), 'reference'
    )
    self.assertEqual(change.model(mjm, 'reference').dof_damping, 0)
    self.assertEqual(change.model(mjm, 'backend').dof_damping, 2)
    self.assertEqual(mjm.dof_damping, 2)

  def test_a_setting_holds_in_every_world(self):
    edit = worlds.Edit(np.array([0]), np.array([[5.0], [6.0]]))
    rows = np.arange(2)
    batch = worlds.Worlds(
      2, rows, rows, {'dof_damping': edit, 'geom_margin': edit}
    )
    states = states_lib.States(
      states_lib.initial(_model()).repeat(2).parts, batch
    )
    change = Change.of('geom_margin=0')
    world = change.states(states).model(change.model(_model()), 1)
    self.assertEqual((world.geom_margin, world.dof_damping), (0, 6))

  @parameterized.parameters(
    ('opt.iterations', 'not NAME=VALUE'),
    ('opt.iteration=3', 'nearest: opt.iterations'),
    ('opt.cone=round', 'valid: pyramidal, elliptic'),
    ('flag.warm=disable', 'unknown flag'),
    ('opt.timestep=0', 'must be positive'),
  )
  def test_a_bad_setting_is_named(self, override, message):
    with self.assertRaisesRegex(errors.InputError, message):
      Change.of(override).model(_model())


if __name__ == '__main__':
  absltest.main()
