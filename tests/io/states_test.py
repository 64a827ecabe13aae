"""Tests for the user's own states and policies."""

import copy
import os

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from mujoco_parity import errors
from mujoco_parity.core import states as states_lib
from mujoco_parity.io import models
from mujoco_parity.io import user
from tests import user_files

_ROOT = 'root.x,root.y,root.z,root_qw,root_qx,root_qy,root_qz'


class StatesTest(user_files.Case):
  def run_loop(self):
    mjd, datas = self.start.to_data(self.mjm), []
    for step in range(4):
      mjd.ctrl, mjd.mocap_pos = step, -step
      datas.append(copy.copy(mjd))
      mujoco.mj_step(self.mjm, mjd)
    return datas

  def test_bare_name_is_the_position(self):
    found = self.states(
      f'knee,qpos[7],{_ROOT},ctrl.hip,génou,t\n.25,.5,0,0,1,1,0,0,0,3,4,9'
    )
    given = {'qpos': [user_files.QPOS], 'ctrl': [[3, 4]], 'time': [9]}
    self.assert_same(found, self.start.replace(given))

  def test_qpos_alone_keeps_the_start(self):
    row = ','.join(map(str, user_files.QPOS))
    for source in (
      row,
      user_files.QPOS,
      [user_files.QPOS],
      user_files.npz(qpos=[user_files.QPOS], userdata=[[]]),
    ):
      expected = self.start.replace({'qpos': [user_files.QPOS]})
      self.assert_same(self.states(source), expected)

  def test_other_arrays_are_skipped(self):
    extra = {'reward': [1.5], 'qpos0': [0], 'task': 'walk', 'info': {'a': 1}}
    found = self.states(user_files.npz(qpos=[user_files.QPOS], t=[3], **extra))
    given = {'qpos': [user_files.QPOS], 'time': [3]}
    self.assert_same(found, self.start.replace(given))
    batch = self.states(user_files.npz(qpos=[[user_files.QPOS] * 2], **extra))
    self.assertEqual((list(batch.parts), batch.worlds), (['qpos'], 2))

  @parameterized.parameters('PHYSICS', 'FULLPHYSICS', 'INTEGRATION')
  def test_get_state_layouts(self, name):
    self.mjm = mujoco.MjModel.from_xml_string(
      user_files.ROBOT.replace('<motor', '<general dyntype="filter"')
    )
    self.start = states_lib.initial(self.mjm, 0)
    kind = getattr(mujoco.mjtState, f'mjSTATE_{name}')
    row = np.empty(mujoco.mj_stateSize(self.mjm, kind))
    mujoco.mj_getState(self.mjm, self.run_loop()[-1], row, kind)
    mjd = self.start.to_data(self.mjm)
    mujoco.mj_setState(self.mjm, mjd, row, kind)
    self.assert_same(self.states([row]), states_lib.States.from_data([mjd]))

  @parameterized.named_parameters(
    ('width', np.zeros((2, 5)), r'5 columns; valid: 9 \(qpos\), 17'),
    ('ambiguous', np.zeros((2, 18)), 'mjSTATE_PHYSICS or time.qpos.qvel'),
    ('batched', np.zeros((2, 2, 2, 9)), 'a row for each state'),
    ('nothing', [], 'a row for each state'),
    ('only_time', {'time': [0]}, 'no part of a state'),
    (
      'unknown',
      {'pos': [user_files.QPOS]},
      "unknown array 'pos'; if it is qpos",
    ),
    ('misspelt', {'qpos': [user_files.QPOS], 'Qvel': [0]}, "'Qvel'; if it is"),
    ('no_part', {'obs': [0], 'reward': [0]}, 'found: obs, reward'),
    ('absent', {'userdata': [[1]]}, 'the model has none'),
    (
      'rows',
      {'qpos': [user_files.QPOS], 'time': [0, 1]},
      'time has 2, qpos has 1',
    ),
    (
      'zero_quat',
      [user_files.QPOS, [0] * 9],
      'row 1, column 3.*root.qw.*length 0',
    ),
    ('mocap_quat', {'mocap_quat': [[[2, 0, 0, 0]]]}, 'target.qw.*length 2'),
    ('switch', {'eq_active': [0.5]}, 'not 0 or 1'),
    ('part_of_a_part', 'hip,knee\n1,2', 'missing columns: qpos.root.x'),
    (
      'csv_quat',
      f'hip,knee,{_ROOT}\n0,0,0,0,0,1,1,0,0',
      'line 2 .*column 6 .*length 1.414',
    ),
    (
      'newer',
      user_files.npz(qpos=[user_files.QPOS], format_version=3),
      'version 3.*upgrade',
    ),
    (
      'odd_version',
      user_files.npz(qpos=[user_files.QPOS], format_version='x'),
      'whole number',
    ),
  )
  def test_refuses(self, source, message):
    self.refuses(message, self.states, source)

  def test_datas_and_recorder_agree(self):
    datas = self.run_loop()
    record, mjd = mujoco_parity.Recorder(self.mjm), mujoco.MjData(self.mjm)
    for data in datas:
      mujoco.mj_copyData(mjd, self.mjm, data)
      record.record(mjd)
    self.assertLen(record, 4)
    record.save(path := os.path.join(self.folder, 'states.npz'))
    for source in datas, record, path:
      found = user.states(self.mjm, source, self.start)
      self.assert_same(found, states_lib.States.from_data(datas))
    self.assertLen(self.states(datas[0]), 1)

  def test_misused_datas(self):
    mjd, record = mujoco.MjData(self.mjm), mujoco_parity.Recorder(self.mjm)
    other = mujoco.MjData(user_files.motors('a'))
    self.refuses('one MjData many times', self.states, [mjd, mjd])
    self.refuses('state 1 is of another model', self.states, [mjd, other])
    self.refuses('must be an MjData', record.record, self.mjm)
    self.refuses('takes an MjModel', mujoco_parity.Recorder, mjd)
    self.refuses('is empty', record.save, f'{self.folder}/empty.npz')
    self.assertEmpty(os.listdir(self.folder))

  @parameterized.parameters(
    ([0], 1),
    ([0, 0, 0], 1),
    ([1e6, 1e6], 1),
    ([0, 0.004], 1),
    ([0, 0.002, 0.004, 0, 0.002], 3),
    (1000 + 0.002 * np.arange(50), 50),
  )
  def test_consecutive(self, times, count):
    states = self.start.repeat(len(times)).replace({'time': times})
    self.assertEqual(user.consecutive(self.mjm, states), count)


class PolicyTest(user_files.Case):
  def test_sees_forwarded_data_and_a_private_model(self):
    def policy(model, data):
      model.opt.gravity = 0
      data.mocap_pos = data.time
      return [data.xpos[3, 2], 1]

    found = user.run_policy(self.mjm, policy, self.start, 5)
    self.assertEqual(user.consecutive(self.mjm, found), 5)
    self.assertAlmostEqual(found['ctrl'][0, 0], 0.3)
    np.testing.assert_array_equal(found['mocap_pos'][:, :1], found['time'])
    self.assertLess(self.mjm.opt.gravity[2], 0)

  def test_replay_without_feedback_is_exact(self):
    found = user.run_policy(self.mjm, lambda _, d: -d.qvel[6:], self.start, 50)
    mjd = self.start.to_data(self.mjm)
    for ctrl in found['ctrl'][:-1]:
      mjd.ctrl = ctrl
      mujoco.mj_step(self.mjm, mjd)
    np.testing.assert_array_equal(np.float32(mjd.qvel), found['qvel'][-1])

  @parameterized.named_parameters(
    ('shape', lambda m, d: 1.0, r'step 0: .*shape \(\).* 2 controls'),
    ('type', lambda m, d: {}, 'step 0: .*not dict'),
    ('nan', lambda m, d: [0, np.nan if d.time else 0], r'step 1: ctrl\[1\]'),
    ('set', lambda m, d: d.xfrc_applied.fill(np.inf), 'step 0: xfrc_applied'),
    ('no_function', 3, 'a policy is a function'),
  )
  def test_refuses(self, policy, message):
    self.refuses(message, user.run_policy, self.mjm, policy, self.start, 3)

  def test_unstable_reference_is_inconclusive(self):
    push = lambda _, data: data.qfrc_applied.fill(1e30)
    with models.quiet(), self.assertRaises(errors.InconclusiveError):
      user.run_policy(self.mjm, push, self.start, 3)


if __name__ == '__main__':
  absltest.main()
