"""Traces as users write them: wrong ones never match, sound ones always do."""

import functools
import json

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from mujoco_parity.core import batch
from tests import cpu
from tests import fixture
from tests import traces

_SENSED = fixture.MODELS / 'sensed.xml'
_FORCE = batch.ROW.index('force')
_LIMITED = """<mujoco><compiler angle="radian"/><worldbody><body>
  <joint name="hinge" axis="0 1 0" range="-1 0.875"/>
  <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.05"/>
</body></worldbody></mujoco>"""


@functools.cache
def _model(name):
  in_models = (fixture.MODELS / f'{name}.xml').exists()
  if in_models:
    return fixture.model(name)
  if name in ('humanoid', 'contacts'):
    return fixture.example(name)
  return mujoco.MjModel.from_xml_path(fixture.case(name))


@functools.cache
def _sound(name='sensed'):
  return traces.record(_model(name), 30)


class OutputTest(traces.TestCase):
  @parameterized.product(
    name=(
      'cvel cdof_dot cacc cfrc_ext cfrc_int subtree_linvel subtree_angmom '
      'energy'
    ).split(),
    fault=[1.01, -1, np.nan],
  )
  def test_an_array(self, name, fault):
    arrays = traces.copied(_sound())
    values = arrays[f'output/{name}']
    values[7, np.abs(values[7]).argmax()] *= fault
    result = self.check(_SENSED, arrays)
    self.assertEqual(fixture.failed(result)[:1], [name])
    self.assertEqual(result.findings[0].state, 7)

  @parameterized.parameters('cvel', 'cacc', 'cfrc_ext', 'cfrc_int', 'energy')
  def test_an_array_by_itself(self, name):
    arrays = traces.only(_sound(), f'output/{name}')
    self.assertEmpty(self.check(_SENSED, arrays).findings)
    arrays[f'output/{name}'] *= 1.1
    self.assertEqual(fixture.failed(self.check(_SENSED, arrays)), [name])

  @parameterized.parameters('cacc', 'cfrc_int', 'subtree_linvel', 'energy')
  def test_an_array_that_this_model_does_not_compute_is_not_ok(self, name):
    arrays = traces.only(_sound('warp_chaotic_pendulum'), 'output/xpos')
    arrays[f'output/{name}'] = _sound('warp_chaotic_pendulum')[f'output/{name}']
    result = self.check(_model('warp_chaotic_pendulum'), arrays)
    self.assertIn(name, result.coverage.not_compared)

  @parameterized.parameters(1.01, 0, -1, np.nan)
  def test_a_rows_force(self, fault):
    arrays = traces.copied(_sound())
    forces = arrays['output/efc'][7, :, _FORCE]
    forces[np.nanargmax(forces)] *= fault
    self.assertEqual(
      fixture.failed(self.check(_SENSED, arrays))[0], 'efc_force'
    )

  @parameterized.parameters(
    ('sensed', ()),
    ('sensed', ('qacc', 'qfrc_constraint')),
    ('sensed', ('contact',)),
    ('sink', ()),
    ('warp_flex_on_ellipsoid', ()),
    ('warp_discrete_one_iteration', ()),
  )
  def test_nan_in_the_rows_forces(self, name, without):
    if 'discrete' in name and not hasattr(
      mujoco.mjtIntegrator, 'mjINT_DISCRETE'
    ):
      self.skipTest('this MuJoCo has no discrete integrator')
    arrays = traces.copied(_sound(name))
    for each in without:
      del arrays[f'output/{each}']
    arrays['output/efc'][..., _FORCE] = np.nan
    self.assert_fails(self.check(_model(name), arrays), 'efc_force')

  def test_nan_forces_on_the_command_line(self):
    arrays = traces.copied(_sound())
    arrays['output/efc'][..., _FORCE] = np.nan
    ran = self.cli(_SENSED, arrays)
    self.assertEqual(ran.code, 1)
    self.assertIn('solver: efc_force of', ran.out)

  @parameterized.parameters(1.001, -1, np.nan)
  def test_the_rows_jacobian(self, fault):
    def change(record):
      cpu.row_column(record, 'J')[:] *= fault

    result = cpu.check(_SENSED, cpu.faulty(record=change), steps=20)
    self.assertSameElements(fixture.failed(result), ['efc_J'])

  def test_a_saved_trace_keeps_the_jacobian(self):
    path = self.folder / 'saved.npz'
    cpu.check(_SENSED, steps=20, save_trace=path)
    with np.load(path) as stored:
      arrays = dict(stored)
    header = json.loads(str(arrays.pop('header')))
    self.assert_verdict(self.check(_SENSED, arrays, header), 'match')
    arrays['output/efc_J_product'][..., 1] *= 1.001
    self.assert_fails(self.check(_SENSED, arrays, header), 'efc_J')


class FlexTest(traces.TestCase):
  _FAULTS = (
    ('contact.dist', 'dist', lambda x: x - 1e-3),
    ('contact.pos', 'pos', lambda x: x + 0.02),
    ('contact.normal', 'frame', lambda x: -x),
    ('contact.friction', 'friction', lambda x: 1.01 * x),
  )

  @parameterized.parameters(*_FAULTS)
  def test_in_a_backend(self, field, name, change):
    def change_record(record):
      columns = cpu.contact_columns(record, name)
      columns[:] = change(columns)

    engine = cpu.faulty(record=change_record)
    result = cpu.check(_model('warp_flex_on_ellipsoid'), engine, steps=10)
    self.assert_fails(result, field)
    self.assertIn('flex patch', result.findings[0].element)

  @parameterized.parameters(*_FAULTS)
  def test_under_mujocos_own_id_for_a_flex(self, field, name, change):
    mjm = _model('warp_flex_on_ellipsoid')
    arrays = traces.copied(_sound('warp_flex_on_ellipsoid'))
    self.assertIn(-1, arrays['output/contact'][..., :2])
    self.assert_verdict(self.check(mjm, arrays), 'match')
    columns = arrays['output/contact'][..., batch.CONTACT[name]]
    columns[:] = change(columns)
    self.assert_fails(self.check(mjm, arrays), field)

  def test_lost_contacts(self):
    arrays = traces.copied(_sound('warp_flex_on_ellipsoid'))
    arrays['output/contact'][:] = np.nan
    result = self.check(_model('warp_flex_on_ellipsoid'), arrays)
    self.assert_fails(result, 'contact.count')

  def test_that_id_does_not_tell_several_flexes_apart(self):
    mjm = _model('features/flexes')
    result = self.check(mjm, traces.record(mjm, 4))
    self.assertRegex(fixture.lines(result)[0], '^match.*not judged: collision')


class LimitTest(traces.TestCase):
  """A solver that does nothing where a joint has only just passed its limit."""

  def _arrays(self, depth, idle, integrator='EULER'):
    mjm = mujoco.MjModel.from_xml_string(_LIMITED)
    mjm.opt.integrator = getattr(mujoco.mjtIntegrator, f'mjINT_{integrator}')
    qpos = np.linspace(-0.5, 0.4, 40)
    qpos[:idle] = 0.875 + depth
    states = [{'qpos': [each], 'qvel': [2.0]} for each in qpos]
    free = fixture.variant(mjm, 'jnt_range', (0, 1), shift=1)
    arrays, unlimited = (
      traces.outputs(mjm, states),
      traces.outputs(free, states),
    )
    self.assertLess(arrays['output/qacc'][0, 0], -100)
    for name in 'qacc qfrc_constraint step.qpos step.qvel'.split():
      arrays[f'output/{name}'] = unlimited[f'output/{name}']
    arrays['output/efc'][..., _FORCE] *= 0
    return mjm, arrays

  @parameterized.product(
    depth=[6e-8, 2e-7, 1e-6, 1e-4], shadow=['auto', 'emulated']
  )
  def test_with_its_rows(self, depth, shadow):
    result = self.check(*self._arrays(depth, 1), shadow=shadow)
    self.assert_fails(result, 'qacc')

  @parameterized.product(
    depth=[6e-8, 2e-7, 1e-6, 1e-4], output=['qacc', 'step.']
  )
  def test_without_its_rows(self, depth, output):
    mjm, arrays = self._arrays(depth, 10)
    result = self.check(mjm, traces.only(arrays, f'output/{output}'))
    self.assertNotEqual(result.verdict, 'match')
    if depth > 1e-7:
      self.assert_verdict(result, 'differs')

  @parameterized.parameters(6e-8, 1e-6, 1e-4)
  def test_in_the_first_pass_of_rk4(self, depth):
    mjm, idle = self._arrays(depth, 10, 'RK4')
    inside = traces.outputs(mjm, [{'qpos': [0.875 - 6e-8], 'qvel': [2.0]}])
    arrays = traces.only(idle, 'output/step.qvel')
    arrays['output/step.qvel'][:10] = inside['output/step.qvel']
    self.assertNotEqual(self.check(mjm, arrays).verdict, 'match')

  def test_a_state_that_cannot_be_told_is_in_the_headline(self):
    mjm, arrays = self._arrays(6e-8, 1)
    path = self.folder / 'limited.xml'
    path.write_text(_LIMITED)
    ran = self.cli(path, traces.only(arrays, 'output/qacc'), '--verbose')
    self.assertIn('undecided in 1 state', ran.out.splitlines()[0])
    self.assertRegex(ran.out, r'solver +undecided')

  def test_many_such_states_are_no_match(self):
    mjm, arrays = self._arrays(6e-8, 4)
    result = self.check(mjm, traces.only(arrays, 'output/qacc'))
    self.assert_verdict(result, 'inconclusive')
    self.assertIn('4 of 40 states', result.reason)


class SelfExcuseTest(traces.TestCase):
  @parameterized.product(
    flag=['foreign', 'overflow'],
    name=['qacc', 'step.qvel', 'sensordata'],
    states=[slice(None), slice(7, 8)],
  )
  def test_a_flag(self, flag, name, states):
    arrays = traces.only(_sound(), 'output/')
    arrays[f'output/{name}'][states] += 5
    arrays[f'output/{flag}'] = np.zeros(30)
    arrays[f'output/{flag}'][states] = 1
    self.assertNotEqual(self.check(_SENSED, arrays).verdict, 'match')

  def test_a_flag_on_the_command_line(self):
    arrays = traces.only(_sound(), 'output/step.')
    arrays['output/step.qvel'] *= -3
    arrays['output/foreign'] = np.ones(30)
    ran = self.cli(_SENSED, arrays)
    self.assertStartsWith(ran.out, 'inconclusive')
    self.assertIn('another model', ran.out)

  @parameterized.parameters('qacc', 'step.qvel')
  def test_a_flag_never_excuses_a_nan(self, name):
    arrays = traces.only(_sound(), 'output/')
    arrays[f'output/{name}'][7] = np.nan
    arrays['output/foreign'] = np.ones(30)
    self.assert_fails(self.check(_SENSED, arrays), name)

  @parameterized.parameters('qacc', 'qfrc_constraint')
  def test_its_own_imbalance(self, name):
    arrays = traces.only(_sound(), 'output/')
    arrays[f'output/{name}'] += 5
    arrays['output/step.qvel'] += 0.005
    bounds = {'qacc': 6, 'qfrc_constraint*': 1e9, 'efc_force': 1e9}
    bounds |= dict.fromkeys(('sensordata', 'cacc', 'cfrc_*'), 1e9)
    result = self.check(_SENSED, arrays, accept=self.accept(bounds))
    self.assert_fails(result, 'step.qvel')

  @parameterized.parameters('M', 'cdof', 'qfrc_smooth', 'qacc')
  def test_a_huge_input_to_later_stages(self, name):
    arrays = traces.only(_sound(), 'output/')
    arrays[f'output/{name}'][7] = 1e30
    self.assert_verdict(self.check(_SENSED, arrays), 'differs')


class PartialTest(traces.TestCase):
  @parameterized.parameters('1', '1,2,3')
  def test_a_record_without_the_dynamics_is_no_match(self, levels):
    arrays = traces.only(_sound(), 'output/xpos', 'output/site_xpos')
    path = self.folder / 'report.json'
    ran = self.cli(_SENSED, arrays, f'--json={path}', f'--levels={levels}')
    self.assertEqual(ran.code, 3, ran.out)
    (result,) = json.loads(path.read_text())['results']
    self.assertIn('solver', result['coverage']['stages_not_judged'])

  def test_a_forward_pass_matches_only_if_no_step_was_asked_for(self):
    arrays = traces.only(_sound(), 'output/')
    del arrays['output/step.qvel']
    self.assert_verdict(self.check(_SENSED, arrays), 'inconclusive')
    self.assert_verdict(self.check(_SENSED, arrays, levels=[1]), 'match')

  @parameterized.parameters(0, 1)
  def test_an_array_of_another_shape_is_refused(self, columns):
    arrays = traces.copied(_sound())
    arrays['output/qacc'] = arrays['output/qacc'][:, :columns]
    ran = self.cli(_SENSED, arrays)
    self.assertEqual(ran.code, 2, ran.out)
    self.assertIn('output/qacc', ran.err)

  def test_a_declared_output_that_is_missing_is_refused(self):
    arrays = traces.only(_sound(), 'output/step.')
    with self.assertRaisesRegex(mujoco_parity.InputError, 'output/qacc'):
      self.check(_SENSED, arrays, {'outputs': ['step.qvel', 'qacc']})

  def test_a_trace_cannot_run_another_model(self):
    ran = self.cli(_SENSED, _sound(), f'--backend_model={_SENSED}')
    self.assertEqual(ran.code, 2)
    self.assertIn('--backend_model', ran.err)

  @parameterized.parameters(
    'sensed', 'sink', 'humanoid', 'contacts', 'warp_flex_on_ellipsoid'
  )
  def test_any_of_a_sound_traces_outputs_match(self, name):
    sound, rng = _sound(name), np.random.default_rng(0)
    names = [each for each in sound if each.startswith('output/')]
    for share in np.linspace(0.05, 0.95, 25):
      kept = [each for each in names if rng.random() < share]
      kept += ['output/step.qpos', 'output/step.qvel']
      kept += ['rollout/'] if rng.integers(2) else []
      arrays = traces.only(sound, *kept)
      for each in set(names) - set(kept):
        arrays.pop(each, None)
      with self.subTest(kept=kept):
        self.assert_verdict(self.check(_model(name), arrays), 'match')

  def test_and_so_do_any_that_mjwarp_wrote(self):
    folder, rng = fixture.ROOT / 'tests' / 'released', np.random.default_rng(0)
    with np.load(folder / 'trace.npz') as stored:
      sound = dict(stored)
    header = json.loads(str(sound.pop('header')))
    for share in np.linspace(0.05, 0.95, 80):
      arrays = {
        name: values
        for name, values in sound.items()
        if not name.startswith('output/') or rng.random() < share
      }
      arrays |= {n: sound[n] for n in ('output/step.qpos', 'output/step.qvel')}
      with self.subTest(kept=[each for each in arrays if 'output' in each]):
        result = self.check(folder / 'sink.xml', arrays, header)
        self.assert_verdict(result, 'match')


if __name__ == '__main__':
  absltest.main()
