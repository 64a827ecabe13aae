"""inverse, ray, jacobian and gradient find planted faults, and nothing else."""

import contextlib
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import jax
import jax.numpy as jnp
import mujoco
from mujoco import mjx
import mujoco_warp as mjw
import numpy as np

from mujoco_parity.core import states as states_lib
from mujoco_parity.engines.mjx import calls as mjx_calls
from mujoco_parity.levels.also import differences
from tests import fixture

_ARM = fixture.case('warp_delay_fresh_history')
_BALL = fixture.case('warp_sparse_stale_after_liftoff')
_TARGETS = str(fixture.MODELS / 'targets.xml')
_MOTOR = """
<mujoco>
  <worldbody>
    <body>
      <joint name="swing" axis="0 1 0" damping="0.05"/>
      <geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/>
    </body>
  </worldbody>
  <actuator><motor joint="swing" ctrlrange="-1 1"/></actuator>
</mujoco>
"""


def _check(also, model, **options):
  options = {'keyframe': 0, 'steps': 4, 'levels': (1,), **options}
  return fixture.check(model, also=also, **options)


def _status(result):
  return result.stages[-1].name, result.stages[-1].status


@contextlib.contextmanager
def _editing(name, pick, change):
  """Patches a function of MJWarp, so that it changes one of its outputs."""
  function = getattr(mjw, name)

  def patched(*arguments):
    function(*arguments)
    array = pick(*arguments)
    array.assign(change(array.numpy(), *arguments))

  with mock.patch.object(mjw, name, patched):
    yield


def _scaled(factor):
  return lambda values, *_: values * np.float32(factor)


class InverseTest(fixture.TestCase):
  def test_sound_with_contacts(self):
    self.assertEqual(_status(_check('inverse', _BALL)), ('inverse', 'passed'))

  @parameterized.parameters(
    (_ARM, 'qfrc_inverse', 1.0002),
    (_ARM, 'qfrc_inverse', np.nan),
    (_BALL, 'qfrc_constraint', 1.001),
  )
  def test_a_force_that_is_off(self, model, name, factor):
    with _editing('inverse', lambda m, d: getattr(d, name), _scaled(factor)):
      result = _check('inverse', model)
    self.assertEqual(fixture.failed(result)[0], f'inverse.{name}')

  def test_an_inverse_that_forgets_the_damping(self):
    def forget(values, m, d):
      return values + d.qfrc_passive.numpy()

    with _editing('inverse', lambda m, d: d.qfrc_inverse, forget):
      result = _check('inverse', _ARM)
    self.assertEqual(fixture.failed(result), ['inverse.qfrc_inverse'])

  def test_a_fault_of_the_forward_pass_is_not_the_inverses(self):
    put = mjw.put_model

    def other_size(*arguments):
      m = put(*arguments)
      m.geom_size.assign(m.geom_size.numpy() * np.float32(1.01))
      return m

    with mock.patch.object(mjw, 'put_model', other_size):
      result = _check('inverse', _BALL)
    self.assertEqual(fixture.stages(result), ['collision'])
    self.assertEqual(_status(result), ('inverse', 'passed'))


class JacobianTest(fixture.TestCase):
  def test_sound_with_a_free_joint(self):
    self.assertEqual(_status(_check('jacobian', _BALL)), ('jacobian', 'passed'))

  @parameterized.parameters(('jacp', 2), ('jacr', 3))
  def test_a_jacobian_that_is_slightly_off(self, name, place):
    with _editing('jac', lambda *given: given[place], _scaled(1.0001)):
      result = _check('jacobian', _ARM)
    self.assertEqual(fixture.failed(result), [f'jacobian.{name}'])

  def test_a_dof_that_moves_its_parent(self):
    def leak(values, *_):
      values[:, 1, 1] = values[:, 1, 0]
      return values

    with _editing('jac', lambda *given: given[3], leak):
      (finding,) = _check('jacobian', _ARM).findings
    self.assertEqual(
      (finding.element, finding.component), ('body upper', 'y by dof elbow')
    )


class RayTest(fixture.TestCase):
  def test_every_type_of_geom_is_hit_as_in_mujoco(self):
    result = _check('ray', _TARGETS)
    self.assert_verdict(result, 'match')
    self.assertEqual(result.ledger['ray.normal'].passed, 4)

  @parameterized.parameters(
    ('dist', 7, 1.0005), ('dist', 7, np.nan), ('normal', 9, 1.002)
  )
  def test_a_number_that_is_off_on_one_geom(self, name, place, factor):
    egg = fixture.model('targets').geom('egg').id

    def change(values, *given):
      values[given[8].numpy() == egg] *= np.float32(factor)
      return values

    with _editing('rays', lambda *given: given[place], change):
      (finding,) = _check('ray', _TARGETS).findings
    self.assertEqual(finding.field, f'ray.{name}')
    self.assertEqual(finding.element, 'geom egg')

  @parameterized.parameters(4, 5, 6)
  def test_a_filter_that_is_ignored(self, place):
    rays, first = mjw.rays, []

    def patched(*given):
      first.append(given[place])  # the first cast has no filter
      rays(*given[:place], first[0], *given[place + 1 :])

    with mock.patch.object(mjw, 'rays', patched):
      self.assertEqual({*fixture.failed(_check('ray', _TARGETS))}, {'ray.geom'})

  def test_types_that_mjx_cannot_hit(self):
    result = _check('ray', _TARGETS, backend='mjx')
    self.assertEqual(
      {each.element: each.cause.id for each in result.findings},
      {'geom hill': 'never_hit', 'geom drum': 'never_hit'},
    )
    self.assertIn('ray.normal', result.coverage.not_compared)

  def test_a_crash_of_the_call_is_reported_with_its_place(self):
    model = mujoco.MjModel.from_xml_string(_MOTOR)  # it has no material
    result = _check('ray', model, backend='mjx', keyframe=None)
    self.assertEqual(result.verdict, 'inconclusive')
    self.assertRegex(result.reason, r'MJX raised TypeError in mujoco.*\.ray')


@contextlib.contextmanager
def _stepping_from(change):
  """Patches the step that is differentiated; `change` keeps qvel's value."""
  step = mjx.step
  patched = lambda m, d: step(m, d.replace(qvel=change(d.qvel)))
  mjx_calls._products.clear_cache()
  with mock.patch.object(mjx, 'step', patched):
    yield
  mjx_calls._products.clear_cache()


def _steeper(x):
  return x + 1e-3 * (x - jax.lax.stop_gradient(x))


def _nan_in_reverse(x):
  return jnp.where(x < 100, x, jnp.sqrt(x - 100))


def _gradient(ctrl=0.5, **options):
  states = {'qpos': [[0.3]], 'qvel': [[-0.7]], 'ctrl': [[ctrl]]}
  model = mujoco.MjModel.from_xml_string(_MOTOR)
  return _check(
    'gradient', model, backend='mjx', keyframe=None, states=states, **options
  )


class GradientTest(fixture.TestCase):
  def test_sound_in_both_modes(self):
    result = _gradient()
    self.assert_verdict(result, 'match')
    for prefix in ('gradient', 'gradient.reverse'):
      self.assertEqual(result.ledger[f'{prefix}.dqvel_dctrl'].passed, 1)

  def test_a_kink_is_undecided(self):
    result = _gradient(ctrl=1.0)
    self.assert_verdict(result, 'inconclusive')
    self.assertEqual(_status(result), ('gradient', 'undecided'))
    self.assertEqual(result.coverage.undecided, {'kink': 1})

  def test_a_derivative_that_is_slightly_off(self):
    with _stepping_from(_steeper):
      result = _gradient()
    self.assertEqual(fixture.failed(result), ['gradient.dqvel_dqvel'])

  def test_a_nan_is_a_finding_even_at_a_kink(self):
    with _stepping_from(_nan_in_reverse):
      result = _gradient(ctrl=1.0)
    self.assertEqual(fixture.failed(result), ['gradient.reverse.dqvel_dqvel'])
    self.assertTrue(np.isnan(result.findings[0].value))

  def test_a_backend_without_derivatives_gives_no_match(self):
    result = _check('gradient', _ARM)
    self.assert_verdict(result, 'inconclusive')
    self.assertIn('offers no derivatives', result.reason)

  def test_our_differences_are_those_of_mujoco(self):
    mjm = fixture.example('contacts')
    mjd = mujoco.MjData(mjm)
    mjd.qvel = np.linspace(-1, 1, mjm.nv)
    mujoco.mj_step(mjm, mjd, 40)
    states = states_lib.States.from_data([mjd])
    slopes = differences.of(mjm, states).slopes
    mjm.opt.tolerance, nv = 0, mjm.nv
    theirs = np.zeros((2 * nv, 2 * nv))
    mujoco.mjd_transitionFD(
      mjm, states.to_data(mjm), 1e-6, True, theirs, None, None, None
    )
    ours = [
      [slopes[f'd{of}_d{by}'].reshape(nv, nv).T for by in ('qpos', 'qvel')]
      for of in ('qpos', 'qvel')
    ]
    np.testing.assert_allclose(np.block(ours), theirs, atol=1e-5)


if __name__ == '__main__':
  absltest.main()
