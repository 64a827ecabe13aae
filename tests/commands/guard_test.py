"""The guard on MJWarp's CPU device: what it catches, and what it spares."""

import contextlib
import os
import pathlib
import signal
import subprocess
import sys
import tempfile
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import mujoco_warp as mjw
import numpy as np
import warp as wp

import mujoco_parity
from mujoco_parity.commands.guard import folder
from mujoco_parity.engines.warp import guard as warp_guard
from mujoco_parity.engines.warp import runtime
from mujoco_parity.io import incidents
from tests import blowups
from tests import tiers
from tests.blowups import PLANTS
from tests.blowups import STEP
from tests.blowups import WORLD
from tests.blowups import WORLDS

_FURNISHED = """<mujoco><size nuserdata="2"/><asset>
<texture name="t" type="2d" builtin="checker" width="4" height="4"/>
<material name="m" texture="t"/>
<mesh name="m" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/>
</asset><worldbody><light/><camera/><geom name="a" size="1" material="m"/>
<body name="target" mocap="true" pos="1 2 3"><site/></body>
<body name="b"><joint name="j"/><geom name="b" type="mesh" mesh="m"/></body>
</worldbody><contact><pair geom1="a" geom2="b"/></contact>
<equality><weld body1="b" body2="target"/></equality>
<tendon><fixed><joint joint="j" coef="1"/></fixed></tendon>
<actuator><general joint="j" dyntype="filter"/></actuator></mujoco>"""


class GuardTest(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    self.out = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
    self.enter_context(runtime.running(runtime.find_device('cpu')))
    self.enter_context(wp.ScopedDevice('cpu'))
    self.mjm = blowups.model()
    self.m = mjw.put_model(self.mjm)
    self.d = mjw.make_data(self.mjm, WORLDS, nconmax=16, njmax=64)

  def guard(self, **options):
    return self.enter_context(
      mujoco_parity.Guard(self.mjm, self.m, out=self.out, **options)
    )

  def test_the_file_has_the_worlds_own_steps_and_values(self):
    guard, _ = blowups.on_warp(PLANTS['stiff_servo'], self.out)
    (path,) = guard.incidents
    found = incidents.load(path)
    self.assertEqual((found.kind, found.world), ('runaway', WORLD))
    np.testing.assert_array_equal(found.steps, np.arange(found.step + 1))
    np.testing.assert_array_equal(
      found.parts['ctrl'], [blowups.controls(s)[WORLD] for s in found.steps]
    )
    self.assertCountEqual(found.edits, ['body_mass', 'dof_armature'])
    self.assertAlmostEqual(found.edits['dof_armature'].values.item(), 0.0015)

  def test_a_model_with_every_kind_of_array_is_saved_whole(self):
    self.mjm = mujoco.MjModel.from_xml_string(_FURNISHED)
    self.m = mjw.put_model(self.mjm)
    d, guard = mjw.make_data(self.mjm, 2), self.guard()
    d.ctrl.numpy()[1] = np.nan
    guard.watch(d)
    (found,) = map(incidents.load, guard.incidents)
    self.assertEmpty(found.edits)
    for name in ('mocap_pos', 'mocap_quat', 'eq_active', 'act', 'userdata'):
      expected = getattr(mujoco.MjData(self.mjm), name).ravel()
      np.testing.assert_array_equal(found.parts[name][0], expected)

  def test_the_run_has_the_same_bits(self):
    plant = PLANTS['nan_action']
    with_guard, without = (
      blowups.on_warp(plant, self.out, guarded=each)[1]
      for each in (True, False)
    )
    for name, array in vars(without).items():
      if isinstance(array, wp.array):
        ours = getattr(with_guard, name).numpy().tobytes()
        self.assertEqual(ours, array.numpy().tobytes(), name)

  def test_a_fast_wheel_or_fall_is_sound(self):
    guard = self.guard()
    self.d.qpos.numpy()[:, 4] = 100
    self.d.qvel.numpy()[:, [4, 7]] = -2000, 3000
    for _ in range(3):
      guard.watch(self.d)
      mjw.step(self.m, self.d)
    guard.close()
    self.assertEqual(guard.counts['incidents'], 0)
    self.assertEmpty(os.listdir(self.out))

  def test_a_world_is_caught_though_it_is_reset_and_randomized_again(self):
    guard = self.guard()
    self.m.dof_damping = wp.array(
      np.tile(self.mjm.dof_damping, (WORLDS, 1)), float
    )
    self.m.dof_damping.numpy()[WORLD, 0] = -8
    guard.watch(self.d)
    mjw.step(self.m, self.d)
    guard.after_step(self.d)
    self.m.dof_damping.numpy()[WORLD, 0] = 1
    mjw.reset_data(self.m, self.d)
    guard.close()
    (found,) = map(incidents.load, guard.incidents)
    self.assertEqual(found.edits['dof_damping'].values.item(), -8)

  def test_a_nan_that_a_reset_has_hidden_is_still_seen(self):
    guard = self.guard()
    self.m.dof_damping.numpy()[0, 0] = np.nan
    guard.watch(self.d)
    mjw.step(self.m, self.d)
    for name in ('qpos', 'qvel', 'qacc_warmstart'):
      getattr(self.d, name).numpy()[:] = getattr(mujoco.MjData(self.mjm), name)
    guard.close()
    self.assertEqual(guard.counts['nan'], WORLDS)

  def test_it_works_in_a_captured_graph(self):
    guard = self.guard()
    with wp.ScopedCapture() as capture:
      guard.watch(self.d)
    for step in range(100):
      self.d.ctrl.numpy()[WORLD] = np.nan if step == 70 else step
      wp.capture_launch(capture.graph)
    (found,) = map(incidents.load, guard.incidents)
    self.assertEqual((found.world, found.step), (WORLD, 70))
    np.testing.assert_array_equal(found.parts['ctrl'][:-1, 0], np.arange(7, 70))

  def test_a_flood_is_counted_and_not_saved(self):
    guard = self.guard()
    for step in range(2500):
      self.d.ctrl.fill_(np.nan if step % 2 else 0)
      guard.watch(self.d)
    guard.close()
    self.assertEqual(guard.counts['input'], 10_000)
    self.assertLen(os.listdir(self.out), 3)

  def test_the_folder_is_bounded_over_runs(self):
    self.d.ctrl.fill_(np.nan)
    with self.assertWarnsRegex(RuntimeWarning, 'at its limit'):
      for _ in range(2):
        with mujoco_parity.Guard(
          self.mjm, self.m, self.out, disk_mib=0.02
        ) as g:
          g.watch(self.d)
    sizes = [each.stat().st_size for each in self.out.iterdir()]
    self.assertBetween(sum(sizes), 1, 0.02 * 2**20)

  def test_a_full_disk_is_a_warning_and_close_tries_again(self):
    guard = self.guard()
    self.d.ctrl.numpy()[WORLD] = np.nan
    full = OSError(28, 'No space left on device')
    with (
      self.assertWarnsRegex(RuntimeWarning, 'No space'),
      mock.patch.object(folder, 'add', side_effect=full),
    ):
      guard.watch(self.d)
      self.assertEmpty(guard.incidents)
    guard.close()
    self.assertLen(guard.incidents, 1)

  def test_a_bug_of_ours_or_other_data_is_a_warning(self):
    broken = mock.patch.object(
      warp_guard.Watcher, '_bind', side_effect=KeyError
    )
    for context, d in ((broken, self.d), (contextlib.nullcontext(), None)):
      with context, self.assertWarnsRegex(RuntimeWarning, 'stopped watching'):
        self.guard().watch(d)

  @parameterized.parameters(
    {'max_speed': 0},
    {'memory_mib': 1e6},
    {'disk_mib': '1'},
    {'judge_every': -1},
  )
  def test_a_bad_option_is_refused(self, **option):
    with self.assertRaisesRegex(mujoco_parity.InputError, *option):
      self.guard(**option)

  def test_a_kill_during_a_write_leaves_no_broken_file(self):
    program = (
      'import os, pathlib, sys\n'
      'from mujoco_parity.commands.guard import folder\n'
      'os.link = lambda *_, **__: os.kill(os.getpid(), 9)\n'
      'folder.add(pathlib.Path(sys.argv[1]), "incident-1.npz", b"x", 9)'
    )
    done = subprocess.run(
      [sys.executable, '-c', program, self.out],
      env=os.environ | {'PYTHONPATH': os.pathsep.join(sys.path)},
      check=False,
    )
    self.assertEqual(done.returncode, -signal.SIGKILL)
    self.assertEmpty(incidents.in_folder(self.out))

  @tiers.scheduled
  def test_sound_worlds_are_judged_in_another_process(self):
    guard, _ = blowups.on_warp(blowups.Plant(), self.out, judge_every=STEP)
    self.assertEqual(guard.counts['judged/match'], 1, guard.counts)
    self.assertEmpty(guard.incidents)

  @tiers.scheduled
  def test_a_sound_run_of_100000_steps_trips_nothing(self):
    """The guard sees MuJoCo's states, since MJWarp would take half an hour."""
    guard, mjd = self.guard(), mujoco.MjData(self.mjm)
    rng = np.random.default_rng(0)
    names = ('qpos', 'qvel', 'ctrl', 'qacc_warmstart')
    views = {name: getattr(self.d, name).numpy() for name in names}
    for step in range(100_000):
      if not step % 10:
        mjd.ctrl = rng.uniform(-2, 2, 2)
      if not step % 500:
        mjd.qvel[2:] = rng.normal(0, 5, 6)
      for name, view in views.items():
        view[:] = getattr(mjd, name)
      guard.watch(self.d)
      mujoco.mj_step(self.mjm, mjd)
    guard.close()
    self.assertEqual(guard.counts['incidents'], 0)


if __name__ == '__main__':
  absltest.main()
