"""Tests for the user's own states and controls."""

import copy
import io
import os
import pickle
import random
import tempfile
from unittest import mock
import zipfile

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.inputs import arrays
from mujoco_parity.inputs import models
from mujoco_parity.inputs import parts
from mujoco_parity.inputs import recorder
from mujoco_parity.inputs import states as states_lib
from mujoco_parity.inputs import text
from mujoco_parity.inputs import user

_ROBOT = """
<mujoco>
  <worldbody>
    <body name="target" mocap="true"/>
    <body>
      <freejoint name="root"/><geom size=".1"/>
      <body pos="0 0 .3">
        <joint name="hip" axis="0 1 0"/><geom size=".1" pos=".1 0 0"/>
        <body pos="0 0 .3"><joint name="knee"/><geom size=".1"/></body>
      </body>
    </body>
  </worldbody>
  <equality><joint joint1="knee" active="false"/></equality>
  <actuator>
    <motor name="hip" joint="hip"/>
    <general name="génou" joint="knee" dyntype="filter"/>
  </actuator>
  <keyframe><key qvel="0 0 0 0 0 0 1 2"/></keyframe>
</mujoco>"""
_CTRL = [[0.5, -1.25], [2, 0.125]]
_ROOT = 'root.x,root.y,root.z,root_qw,root_qx,root_qy,root_qz'
_QPOS = [0, 0, 1, 1, 0, 0, 0, 0.5, 0.25]


def _hinge(actuators):
  return mujoco.MjModel.from_xml_string(
    '<mujoco><worldbody><body><joint name="j"/><geom size="1"/></body>'
    f'</worldbody><actuator>{actuators}</actuator></mujoco>'
  )


def _motors(*names):
  return _hinge(''.join(f'<motor name="{n}" joint="j"/>' for n in names))


def _npy(array):
  file = io.BytesIO()
  np.save(file, array)
  return file.getvalue()


def _npz(**named):
  file = io.BytesIO()
  np.savez_compressed(file, **named)
  return file.getvalue()


def _zip(content):
  file = io.BytesIO()
  with zipfile.ZipFile(file, 'w') as archive:
    archive.writestr('a.npy', content)
  return file.getvalue()


def _declaring(shape):
  file = io.BytesIO()
  header = {'descr': '<f8', 'fortran_order': False, 'shape': shape}
  np.lib.format.write_array_header_1_0(file, header)
  return file.getvalue()


class _Case(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    self.mjm = mujoco.MjModel.from_xml_string(_ROBOT)
    self.start = states_lib.initial(self.mjm, 0)
    self.folder = self.enter_context(tempfile.TemporaryDirectory())

  def file(self, content):
    """Returns a file of text or bytes; passes anything else through."""
    if not isinstance(content, str | bytes):
      return content
    path = os.path.join(self.folder, 'input')
    with open(path, 'wb') as file:
      file.write(content.encode() if isinstance(content, str) else content)
    return path

  def controls(self, source, mjm=None):
    start = states_lib.initial(mjm) if mjm else self.start
    return user.controls(mjm or self.mjm, self.file(source), start)

  def states(self, source):
    return user.states(self.mjm, self.file(source), self.start)

  def refuses(self, message, function, *args):
    with self.assertRaisesRegex(errors.InputError, message) as caught:
      function(*args)
    self.assertTrue(str(caught.exception).isprintable())

  def assert_same(self, found, expected):
    self.assertEqual(list(found.parts), list(expected.parts))
    for name, values in expected.parts.items():
      np.testing.assert_array_equal(found[name], values, name)


class ArraysTest(_Case):
  def test_reads_numbers_and_text(self):
    named = {'a': [np.nan], 'b': True, 'c': 'é', 'd': np.zeros((0, 3), int)}
    np.testing.assert_equal(arrays.load_npz(self.file(_npz(**named))), named)

  @parameterized.named_parameters(
    ('text', b'1,2', 'not an .npz'),
    ('cut', _npz(a=[1])[:-9], 'cut short'),
    ('objects', _npz(a=np.array([{}])), 'never unpickled'),
    ('complex', _npz(a=[1j]), 'type complex128'),
    ('foreign', _zip(b'hello, world'), 'not in the .npy format'),
    ('lying', _zip(_declaring((1000,))), 'declares 8,000 bytes and holds 0'),
    ('huge', _zip(_declaring((10**12,))), 'limit is 4 GiB'),
    ('huge_and_empty', _zip(_declaring((10**12, 0))), 'limit is 4 GiB'),
  )
  def test_refuses(self, content, message):
    self.refuses(message, arrays.load_npz, self.file(content))

  def test_refuses_what_is_no_file(self):
    self.refuses('No such file', arrays.load_npz, f'{self.folder}/none')
    self.refuses('directory', arrays.load_npz, self.folder)

  def test_damage_is_always_an_input_error(self):
    rng = random.Random(0)
    samples = _npz(ctrl=_CTRL), _npy(_CTRL), 'hip;génou\n1,5;"2"\n'.encode()
    for content in map(bytearray, samples * 200):
      for _ in range(2):
        content[rng.randrange(len(content))] = rng.randrange(256)
      try:
        self.controls(bytes(content))
      except errors.InputError as error:
        self.assertTrue(str(error).isprintable())


class ControlsTest(_Case):
  @parameterized.named_parameters(
    ('bare', '0.5,-1.25\n2,0.125'),
    ('reordered', 'génou,hip\n-1.25,0.5\n0.125,2\n'),
    ('joints', 'HIP , Knee\r\n 0.5 , -1.25\r\n\r\n,\r\n2,0.125,\r\n'),
    ('numbered', 'ctrl_1,ctrl[0]\n-1.25,0.5\n0.125,2'),
    ('german', '\ufeffsep=;\nRun 3;\nhip;ctrl.génou\n0,5;-1,25\n2;0,125'),
    ('quoted', '"hip","génou"\n"0,5","-1,25"\n"2","0,125"'),
    ('utf16', 'hip\tgénou\n0.5\t-1.25\n2\t0.125'.encode('utf-16')),
    ('cp1252', 'hip,génou\r0.5,-1.25\r2,0.125'.encode('cp1252')),
    ('title', 'Walking on the knee, run 3\nhip,knee\n0.5,-1.25\n2,0.125'),
    ('bare_title', 'Knee test run 3\n0.5,-1.25\n2,0.125'),
    ('comments', '# by me\n# 1,2\n0.5,-1.25\n# pause\n2,0.125'),
    ('time', 'Time (s),hip,knee,Notes\n0:01,0.5,-1.25,a;b\n0:02,2,0.125,'),
    ('pandas', ',hip,knee\n0,0.5,-1.25\n1,2,0.125'),
    ('pandas_array', ',0,1\n0,0.5,-1.25\n1,2,0.125'),
    ('savetxt', '# knee hip\n# in Nm\n-1.25e+00 5.0e-01\n1.25e-01 2.0e+00'),
    ('savetxt_commas', '# knee,hip\n-1.25 0.5\n0.125 2'),
    ('npy', _npy(np.asfortranarray(_CTRL))),
    ('npz', _npz(ctrl=_CTRL, reward=[1, 2])),
    ('list', _CTRL),
  )
  def test_reads(self, source):
    expected = self.start.repeat(2).replace({'ctrl': _CTRL})
    self.assert_same(self.controls(source), expected)

  @parameterized.named_parameters(
    ('empty', '', 'no rows'),
    ('header_only', 'hip,knee\n', 'no rows'),
    ('unknown', 'hip,nee\n1,2', "'nee'; valid: ctrl.hip, ctrl.génou"),
    ('all_unknown', 'a,b\n1,2', "unknown column 'a'"),
    ('unknown_in_comment', '# a,b\n1,2', "unknown column 'a'"),
    ('unknown_in_savetxt', '# a b\n1 2', "unknown column 'a'"),
    ('missing', 'time,hip\n1,2', 'missing columns: ctrl.génou'),
    ('twice', 'hip,knee,HIP\n1,2,3', 'columns 1 .* and 3 .* both mean'),
    ('nameless', 'hip,,knee\n1,2,3', 'column 2: the column has no name'),
    ('wide', '0,1.5,2', 'line 1 .* 3 columns.* 2 controls.* time'),
    ('short_row', 'hip,knee\n1,2\n3', 'line 3 .*column 2 .knee.* 1 columns'),
    ('long_row', 'hip,knee\n0,5,1,5', 'decimal commas need semicolons'),
    ('nan', 'knee,hip\n1,2\n3,nan', 'line 3 .*column 2 .ctrl.hip.: NaN'),
    ('overflow', '1,1e39', 'column 2 .* overflows float32'),
    ('bad_first_row', '1,oops\n3,4', "line 1 .*column 2: 'oops'"),
    ('hole_in_first_row', ',2\n3,4', 'line 1 .*column 1: the cell is empty'),
    ('no_value_first', 'n/a,n/a\n3,4', "'n/a'"),
    ('error_cell', '1,2\n#N/A,4', "line 2 .*'#N/A'"),
    ('overflowed_cell', '1,2\n####,4', "line 2 .*'####'"),
    ('underscore', '1,2\n1_0,4', "'1_0' is not a number"),
    ('thousands', 'hip;knee\n1.500,5;2', 'thousands separator'),
    ('maybe_thousands', 'hip\tknee\n1,500\t2', 'could be 1500 or 1.500'),
    ('mixed_marks', 'hip;knee\n1.500;0,5', 'could be 1500 or 1.500'),
    ('maybe_header', '0,1\n0.5,2', 'could be a header or a row'),
    ('escape', 'hip,\x1b[2J\n1,2', 'unknown column'),
    ('binary', b'\x7fELF\x02\x01', 'not CSV'),
    ('pickle', pickle.dumps(_CTRL), 'never loaded'),
    ('no_ctrl', _npz(a=_CTRL), 'no array is named ctrl; found: a'),
    ('misspelt', _npz(ctrl=_CTRL, qvell=[0]), "unknown array 'qvell'"),
    ('transposed', np.zeros((2, 5)), 'transpose'),
    ('ragged', [[1, 2], [3]], 'row 1 has 1 columns'),
    ('words', [['a', 'b']], 'real numbers'),
    ('no_rows', np.zeros((0, 2)), 'is empty'),
    ('inf', [[0, 0], [np.inf, 0]], 'row 1, column 0.*ctrl.hip.*finite'),
    ('times_shape', {'ctrl': _CTRL, 'times': [0]}, 'times has shape'),
    ('times_fall', {'ctrl': _CTRL, 'times': [1, 0]}, 'rise, but row 1'),
    ('times_long', {'ctrl': _CTRL, 'times': [0, 1e9]}, 'too many'),
    ('replay_qpos', {'ctrl': _CTRL, 'qpos': [[0, 0]]}, 'needs 9 columns'),
  )
  def test_refuses(self, source, message):
    self.refuses(message, self.controls, source)

  def test_one_column(self):
    for source in 'a\n0,5\n2', '0.5\n2', [0.5, 2]:
      found = self.controls(source, _motors('a'))
      self.assertEqual(found['ctrl'].tolist(), [[0.5], [2]])
    self.refuses("'oops'", self.controls, 'oops\n2', _motors('a'))

  def test_awkward_names(self):
    found = self.controls('time,A,a\n3,2,1', _motors('a', 'A', 'time'))
    self.assertEqual(found['ctrl'].tolist(), [[1, 2, 3]])
    self.refuses('could mean', self.controls, 'j,b\n1,2', _motors('a', 'b'))
    self.refuses('a header', self.controls, '2,1\n5,6', _motors('1', '2'))
    self.refuses('no actuators', self.controls, '1', _motors())

  def test_actuator_with_several_controls(self):
    if not hasattr(mujoco.MjModel, 'actuator_ctrlnum'):
      self.skipTest('this MuJoCo has no <pid>')
    mjm = _hinge('<pid name="p" joint="j" kp="1"/><motor name="m" joint="j"/>')
    found = self.controls('m,p.vel,p.pos\n3,2,1', mjm)
    self.assertEqual(found['ctrl'].tolist(), [[1, 2, 3]])

  @parameterized.parameters(
    ([0, 0.002], [0, 1]),
    ([1, 1.004], [0, 0, 1, 1]),
    ([0, 0.002, 0.008], [0, 1, 1, 1]),
    ([0, 0.0005], [0, 1]),
  )
  def test_replay_holds_each_row(self, times, rows):
    plan = self.controls(
      _npz(ctrl=_CTRL, times=np.float32(times), qpos=[_QPOS])
    )
    self.assertEqual(plan['ctrl'].tolist(), [_CTRL[row] for row in rows])
    self.assertEqual(plan['qpos'][0].tolist(), _QPOS)

  @parameterized.parameters(
    (text, 'MOST_BYTES', 'at most'),
    (text, 'MOST_LINES', 'at most 2 lines'),
    (text, 'LONGEST_LINE', 'longer than'),
    (parts, 'MOST_ROWS', 'too many'),
    (parts, 'MOST_NUMBERS', 'too many'),
  )
  def test_limits(self, module, name, message):
    with mock.patch.object(module, name, 2):
      self.refuses(message, self.controls, '1,2\n' * 3)


class StatesTest(_Case):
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
    given = {'qpos': [_QPOS], 'ctrl': [[3, 4]], 'time': [9]}
    self.assert_same(found, self.start.replace(given))

  def test_qpos_alone_keeps_the_start(self):
    row = ','.join(map(str, _QPOS))
    for source in row, _QPOS, [_QPOS], _npz(qpos=[_QPOS], userdata=[[]]):
      expected = self.start.replace({'qpos': [_QPOS]})
      self.assert_same(self.states(source), expected)

  @parameterized.parameters('PHYSICS', 'FULLPHYSICS', 'INTEGRATION')
  def test_get_state_layouts(self, name):
    self.mjm = mujoco.MjModel.from_xml_string(
      _ROBOT.replace('<motor', '<general dyntype="filter"')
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
    ('batched', np.zeros((2, 2, 9)), 'a row for each state'),
    ('nothing', [], 'a row for each state'),
    ('only_time', {'time': [0]}, 'no part of a state'),
    ('unknown', {'pos': [_QPOS]}, "unknown array 'pos'; valid: time, qpos"),
    ('absent', {'userdata': [[1]]}, 'the model has none'),
    ('rows', {'qpos': [_QPOS], 'time': [0, 1]}, 'qpos has 1, time has 2'),
    ('zero_quat', [_QPOS, [0] * 9], 'row 1, column 3.*root.qw.*length 0'),
    ('mocap_quat', {'mocap_quat': [[[2, 0, 0, 0]]]}, 'target.qw.*length 2'),
    ('switch', {'eq_active': [0.5]}, 'not 0 or 1'),
    ('part_of_a_part', 'hip,knee\n1,2', 'missing columns: qpos.root.x'),
    (
      'csv_quat',
      f'hip,knee,{_ROOT}\n0,0,0,0,0,1,1,0,0',
      'line 2 .*column 6 .*length 1.414',
    ),
    ('newer', _npz(qpos=[_QPOS], format_version=2), 'version 2.*upgrade'),
    ('odd_version', _npz(qpos=[_QPOS], format_version='x'), 'whole number'),
  )
  def test_refuses(self, source, message):
    self.refuses(message, self.states, source)

  def test_datas_and_recorder_agree(self):
    datas = self.run_loop()
    record, mjd = recorder.Recorder(self.mjm), mujoco.MjData(self.mjm)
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
    mjd, record = mujoco.MjData(self.mjm), recorder.Recorder(self.mjm)
    other = mujoco.MjData(_motors('a'))
    self.refuses('one MjData many times', self.states, [mjd, mjd])
    self.refuses('state 1 is of another model', self.states, [mjd, other])
    self.refuses('must be an MjData', record.record, self.mjm)
    self.refuses('takes an MjModel', recorder.Recorder, mjd)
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


class PolicyTest(_Case):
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
