"""Tests for reading the user's own controls."""

import io
import pickle
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity import progress
from mujoco_parity.io import parts
from mujoco_parity.io import tables
from tests import user_files

_CTRL = [[0.5, -1.25], [2, 0.125]]


def _npy(array):
  file = io.BytesIO()
  np.save(file, array)
  return file.getvalue()


class ControlsTest(user_files.Case):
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
    ('savetxt_units', '# knee (Nm), hip (Nm)\n-1.25,0.5\n0.125,2'),
    ('units_over_blanks', '# knee (Nm), hip (Nm)\n-1.25 0.5\n0.125 2'),
    ('units_in_blanks', '# t [s] knee [N m] hip [N m]\n0 -1.25 .5\n1 .125 2'),
    ('units', 'knee [rad];hip(N·m)\n-1,25;0,5\n0,125;2'),
    ('quoted_savetxt', '"# knee (Nm)","hip（Nm）"\n"-1.25","0.5"\n"0.125","2"'),
    ('prose', '# made on Monday, by me\n0.5,-1.25\n2,0.125'),
    ('prose_in_order', '# first the hip and then the knee\n0.5,-1.25\n2,0.125'),
    ('own_timestep', {'ctrl': _CTRL, 'dt': 0.002, 'timestep': [7, 8]}),
    ('rewards', {'ctrl': _CTRL, 'action_rate': [3, 9], 'time_outs': [0, 0]}),
    ('names_in_order', user_files.npz(ctrl=_CTRL, names=['hip', 'knee'])),
    ('npy', _npy(np.asfortranarray(_CTRL))),
    ('npz', user_files.npz(ctrl=_CTRL, reward=[1, 2])),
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
    ('unknown_with_units', '# a (Nm), b (Nm)\n1,2', r"column 'a \(Nm\)'"),
    ('described', '# knee torque, hip torque\n1,2', "column 'knee torque'"),
    ('degrees', '# knee (deg), hip (deg)\n1,2', "'deg', and nothing is conv"),
    (
      'prose_order',
      '# the knee and then the hip\n1,2',
      'génou before ctrl.hip',
    ),
    ('listed', '# 1 is the knee\n# 2 is the hip\n1,2', 'génou before ctrl.hip'),
    ('names', {'ctrl': _CTRL, 'names': ['knee', 'hip']}, "'names' has ctrl.gé"),
    ('two_clocks', {'ctrl': _CTRL, 't': [0, 1], 'ts': [0, 2]}, 't and ts'),
    ('time_falls', {'ctrl': _CTRL, 'time': [1, 0]}, 'time must be .* rise'),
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
    ('escape', 'hip,\x1b[2J\n' + '1,2\n' * 50, 'unknown column'),
    ('binary', b'\x7fELF\x02\x01\x01' + bytes(9), 'not CSV'),
    ('pickle', pickle.dumps(_CTRL), 'never loaded'),
    ('no_ctrl', user_files.npz(a=_CTRL), 'no array is named ctrl; found: a'),
    (
      'misspelt',
      user_files.npz(ctrl=_CTRL, qvell=[0]),
      "unknown array 'qvell'",
    ),
    ('transposed', np.zeros((2, 5)), 'transpose'),
    ('ragged', [[1, 2], [3]], 'row 1 has 1 columns'),
    ('words', [['a', 'b']], 'real numbers'),
    ('no_rows', np.zeros((0, 2)), 'is empty'),
    ('inf', [[0, 0], [np.inf, 0]], 'row 1, column 0.*ctrl.hip.*finite'),
    ('times_shape', {'ctrl': _CTRL, 'times': [0]}, 'times has shape'),
    ('times_fall', {'ctrl': _CTRL, 'times': [1, 0]}, 'rise, but row 1'),
    ('times_short', {'ctrl': _CTRL, 'times': [0, 1e-4]}, 'too little for one'),
    ('times_long', {'ctrl': _CTRL, 'times': [0, 1e9]}, 'too many'),
    ('replay_qpos', {'ctrl': _CTRL, 'qpos': [[0, 0]]}, 'needs 9 columns'),
  )
  def test_refuses(self, source, message):
    self.refuses(message, self.controls, source)

  def test_a_csv_at_another_rate_is_not_read_in_silence(self):
    with self.assertLogs(progress.LOGGER, 'WARNING') as logs:
      self.controls('t,hip,knee\n0,1,2\n0.02,3,4')
    self.assertIn("'t' advances by 0.02 s", logs.output[0])
    with self.assertNoLogs(progress.LOGGER):
      self.controls('t,hip,knee\n0,1,2\n0.002,3,4')

  def test_one_column(self):
    for source in 'a\n0,5\n2', '0.5\n2', [0.5, 2]:
      found = self.controls(source, user_files.motors('a'))
      self.assertEqual(found['ctrl'].tolist(), [[0.5], [2]])
    self.refuses("'oops'", self.controls, 'oops\n2', user_files.motors('a'))

  def test_awkward_names(self):
    found = self.controls(
      'time,A,a\n3,2,1', user_files.motors('a', 'A', 'time')
    )
    self.assertEqual(found['ctrl'].tolist(), [[1, 2, 3]])
    self.refuses(
      'could mean', self.controls, 'j,b\n1,2', user_files.motors('a', 'b')
    )
    self.refuses(
      'a header', self.controls, '2,1\n5,6', user_files.motors('1', '2')
    )
    self.refuses('no actuators', self.controls, '1', user_files.motors())

  def test_actuator_with_several_controls(self):
    if not hasattr(mujoco.MjModel, 'actuator_ctrlnum'):
      self.skipTest('this MuJoCo has no <pid>')
    mjm = user_files.hinge(
      '<pid name="p" joint="j" kp="1"/><motor name="m" joint="j"/>'
    )
    found = self.controls('m,p.vel,p.pos\n3,2,1', mjm)
    self.assertEqual(found['ctrl'].tolist(), [[1, 2, 3]])

  @parameterized.parameters(
    ([0, 0.002], [0, 1]),
    ([1, 1.004], [0, 0, 1, 1]),
    ([0, 0.002, 0.008], [0, 1, 1, 1]),
    ([0, 0.001, 0.002], [0]),
    ([0, 0.003], [0, 0, 1]),
  )
  def test_replay_holds_each_row(self, times, rows):
    plan = self.controls(
      user_files.npz(
        ctrl=_CTRL, times=np.float32(times), qpos=[user_files.QPOS]
      )
    )
    self.assertEqual(plan['ctrl'].tolist(), [_CTRL[row] for row in rows])
    self.assertEqual(plan['qpos'][0].tolist(), user_files.QPOS)

  def test_a_fast_log_keeps_its_duration(self):
    self.mjm.opt.timestep = 0.004
    ctrl = np.arange(2000).reshape(1000, 2)
    plan = self.controls({'ctrl': ctrl, 'times': np.arange(1000) / 1000})
    np.testing.assert_array_equal(plan['ctrl'], ctrl[::4])

  @parameterized.parameters('time', 't', 'Time', 'time_s', 'sim_time')
  def test_seconds_under_another_name_keep_their_timing(self, name):
    for times in [1, 1.004], [[1], [1.004]], [1, 1.004, 1.008]:
      plan = self.controls(user_files.npz(ctrl=_CTRL, **{name: times}))
      self.assertEqual(plan['ctrl'].tolist(), np.repeat(_CTRL, 2, 0).tolist())

  def test_a_float32_time_of_each_step_repeats_no_row(self):
    ctrl = np.arange(1000).reshape(500, 2)
    time = np.float32(30 + 0.002 * np.arange(500))
    plan = self.controls({'ctrl': ctrl, 'time': time})
    np.testing.assert_array_equal(plan['ctrl'], ctrl)

  @parameterized.parameters(
    ('dt', 0.02),
    ('control_dt', [0.02, 0.02]),
    ('timestamps', [0, 0.02]),
    ('time_ms', [0, 20]),
    ('fps', 50),
    ('decimation', 4),
  )
  def test_other_timing_is_refused_by_name(self, name, values):
    self.refuses(repr(name), self.controls, {'ctrl': _CTRL, name: values})

  @parameterized.parameters(
    'utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-be cp1252'.split()
  )
  def test_encodings(self, encoding):
    content = '# Größe in °\r\nhip;génou\r\n' + '0,5;-1,25\r\n' * 500
    plan = self.controls(content.encode(encoding))
    self.assertEqual(plan['ctrl'].tolist(), _CTRL[:1] * 500)

  @parameterized.product(
    names=[('θ1', 'φ1'), ('肘', '肩'), ('µ', 'Å'), ('BMI', 'MZ'), ('a°', 'b²')],
    rows=[1, 50_000],
  )
  def test_valid_utf8_is_read_as_utf8(self, names, rows):
    content = f'{names[1]},{names[0]}\n' + '1,2\n' * rows + '\N{MINUS SIGN}1,2'
    found = self.controls(content, user_files.motors(*names))['ctrl']
    self.assertEqual(found[[0, -1]].tolist(), [[2, 1], [2, -1]])

  @parameterized.parameters(
    (tables, 'MOST_BYTES', 'at most'),
    (tables, 'MOST_LINES', 'at most 2 lines'),
    (tables, 'LONGEST_LINE', 'longer than'),
    (parts, 'MOST_ROWS', 'too many'),
    (parts, 'MOST_NUMBERS', 'too many'),
  )
  def test_limits(self, module, name, message):
    with mock.patch.object(module, name, 2):
      self.refuses(message, self.controls, '1,2\n' * 3)


if __name__ == '__main__':
  absltest.main()
