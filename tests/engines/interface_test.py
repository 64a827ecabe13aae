"""Every engine's batch of worlds behaves as a plain loop over mjData does."""

import copy

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Peak
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Edit
from mujoco_parity.core.worlds import Worlds
from mujoco_parity.engines import backend
from mujoco_parity.engines import cpu
from mujoco_parity.engines import interface
from mujoco_parity.engines import outputs
from mujoco_parity.engines.native import installed
from tests import tiers

_BALL = """
<mujoco>
  <option {}>{}</option>
  <worldbody>
    <geom type="plane" size="1 1 .1"/>
    <body pos="0 0 .099"><freejoint name="ball"/><geom size=".1"/></body>
  </worldbody>
  {}
</mujoco>"""
_MOTOR = '<actuator><motor joint="ball" gear="9 0 0 0 0 0"/></actuator>'
_WORLDS = 3


def _ball(option='', flags='', rest=_MOTOR):
  return mujoco.MjModel.from_xml_string(_BALL.format(option, flags, rest))


def _starts(mjm, worlds=_WORLDS):
  states = states_lib.initial(mjm).repeat(worlds)
  return states.replace({'qvel': np.eye(worlds, mjm.nv) / 10})


def _gravities(*values):
  rows = np.arange(len(values))
  edit = Edit(np.array([2]), np.array(values)[:, None])
  return Worlds(len(values), rows, rows, {'opt.gravity': edit})


class EngineTest(parameterized.TestCase):
  @parameterized.parameters(('mujoco', 0), ('native32', 1e-4), ('warp', 1e-4))
  def test_does_what_a_plain_loop_does(self, name, tolerance):
    self._compare_with_a_plain_loop(name, tolerance)

  @parameterized.parameters('mjx', 'mjx_warp')
  @tiers.scheduled
  def test_so_does_mjx(self, name):
    self._compare_with_a_plain_loop(name, 1e-4)

  def _compare_with_a_plain_loop(self, name, tolerance):
    mjm = _ball()
    starts = States(_starts(mjm).parts, _gravities(-9.0, -5.0, -1.0))
    options = backend.Options(Peak(1, 4), device='cpu')
    run = installed.find(name)(mjm, options).start(starts)
    models = [starts.model(mjm, world) for world in range(_WORLDS)]
    datas = [starts.to_data(mjm, world) for world in range(_WORLDS)]

    def assert_same(*fields):
      for field in fields:
        expected = [np.ravel(getattr(mjd, field)) for mjd in datas]
        np.testing.assert_allclose(run.field(field), expected, 0, tolerance)

    def step(ctrl):
      for model, mjd, row in zip(models, datas, ctrl, strict=True):
        mjd.ctrl = row
        mujoco.mj_step(model, mjd)
      return [mjd.qvel.copy() for mjd in datas]

    ctrl = np.random.default_rng(0).normal(size=(4, _WORLDS, 1))
    found = run.follow(interface.Plan(starts, 4, {'ctrl': ctrl}))
    expected = [step(each) for each in ctrl]
    np.testing.assert_allclose(found.after['qvel'], expected, 0, tolerance)
    np.testing.assert_array_equal(found.overflow, np.zeros((4, _WORLDS)))
    assert_same('time', 'qpos', 'xpos', 'geom_xmat')
    depths = run.field('contact')[:, 0, batch.DIST]
    expected = [mjd.contact.dist[0] for mjd in datas]
    np.testing.assert_allclose(depths, expected, 0, tolerance)

    run.reset(np.array([False, True, False]))
    mujoco.mj_resetData(mjm, datas[1])
    assert_same('time', 'qpos', 'qvel', 'ctrl')

    run.set_worlds(_gravities(-2.0, -30.0, -7.0))
    for model, gravity in zip(models, (-2, -30, -7), strict=True):
      model.opt.gravity[2] = gravity
    run.write({'ctrl': ctrl[0]})
    run.step()
    step(ctrl[0])
    assert_same('qvel', 'xpos')
    self.assertIsNone(run.field('act'))

    if record := run.record(starts):
      np.testing.assert_array_equal(record.arrays['xpos'], run.field('xpos'))
    if name in ('mujoco', 'warp'):  # JAX would compile once more
      run.forward()
      for model, mjd in zip(models, datas, strict=True):
        mujoco.mj_forward(model, mjd)
      assert_same('time', 'xpos', 'cvel')


class OutputsTest(parameterized.TestCase):
  def _evaluated(self, name):
    mjm = _ball()
    engine = installed.find(name)(mjm, backend.Options(Peak(1, 4), 'cpu'))
    return engine, engine.evaluate(_starts(mjm), True)

  @parameterized.parameters('mujoco', 'native32', 'warp')
  def test_a_backend_declares_what_it_gives(self, name):
    engine, record = self._evaluated(name)
    backend.require_declared(engine, record, True)
    tables = [outputs.CONTACTS, outputs.ROWS]
    self.assertCountEqual(engine.outputs(True), [*record.arrays, *tables])
    backend.require_declared(engine, record.without_step(), False)

  def test_a_missing_or_misshapen_output_is_named(self):
    engine, record = self._evaluated('mujoco')
    arrays = record.arrays
    for wrong, message in (
      (record.replace(arrays={'xpos': arrays['xpos']}), 'computes .*step.qvel'),
      (record.replace(contacts=None), 'computes contacts'),
      (
        record.replace(arrays=arrays | {'qacc': arrays['qacc'][:, 1:]}),
        r'qacc in the shape \(3, 5\), where \(3, 6\)',
      ),
    ):
      with self.assertRaisesRegex(errors.InconclusiveError, message):
        backend.require_declared(engine, wrong, True)


class CpuTest(absltest.TestCase):
  def test_trees_stay_asleep_until_their_world_is_reset(self):
    mjm = _ball('sleep_tolerance=".1"', '<flag sleep="enable"/>', '')
    starts = states_lib.initial(mjm).repeat(2)
    run, mjd = cpu.Engine(mjm, starts), starts.to_data(mjm)
    for _ in range(10):
      run.step(10)
    mujoco.mj_step(mjm, mjd, 100)
    np.testing.assert_array_equal(run.field('qpos')[1], mjd.qpos)
    run.reset(np.array([True, False]))
    run.step()
    self.assertEqual(list(run.field('tree_asleep')[:, 0] >= 0), [False, True])

  def test_a_nan_is_reported_and_takes_nothing_from_another_world(self):
    mjm = _ball()
    run = cpu.Engine(mjm, _starts(mjm))
    qvel = run.field('qvel').copy()
    qvel[1] = np.nan
    run.write({'qvel': qvel})
    run.step()
    self.assertEqual(list(run.mishaps().unstable), [False, True, False])
    self.assertEqual(run.field('qvel')[1, 0], 0)

  def test_takes_up_only_what_was_changed_in_float32(self):
    mjm = _ball()
    run = cpu.Engine(mjm, _starts(mjm))
    run.step(3)
    exact = run.field('qpos')
    seen = exact.astype(np.float32)
    seen[0, 0] = 0.5
    run.take_up({'qpos': seen})
    self.assertEqual(np.argwhere(run.field('qpos') != exact).tolist(), [[0, 0]])

  def test_a_shadow_ends_each_step_in_float32(self):
    mjm = _ball()
    run = cpu.Engine(mjm, _starts(mjm), rounds=True)
    run.step(3)
    qvel = run.field('qvel')
    np.testing.assert_array_equal(qvel, qvel.astype(np.float32))

  def test_the_converged_solution_does_not_depend_on_the_solver(self):
    def qacc(mjm):
      run = cpu.Engine(mjm, _starts(mjm))
      run.forward()
      return run.field('qacc')

    loose = [
      _ball(f'solver="{solver}" iterations="1" ls_iterations="1"')
      for solver in ('CG', 'PGS')
    ]
    before = copy.copy(loose[0].opt)
    self.assertGreater(np.abs(qacc(loose[0]) - qacc(loose[1])).max(), 0.01)
    for mjm in loose:
      np.testing.assert_allclose(
        qacc(cpu.converged(mjm)), qacc(_ball()), atol=1e-6
      )
    self.assertEqual(loose[0].opt, before)


if __name__ == '__main__':
  absltest.main()
