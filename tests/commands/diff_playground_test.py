"""Scripts, logs and models against a task of Playground's."""

# A planted fault, like a line of a script, is easiest to read whole.
# ruff: noqa: E501

import functools
import json
import os
import pathlib
import subprocess
import sys
import tempfile
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from mujoco_parity.commands.diff import deployment
from mujoco_parity.tasks import loading
from tests import deployments
from tests import fixture
from tests import playground_tasks
from tests import releases
from tests import tiers
from tests.deployments import PD
from tests.deployments import TERMS

_CTRL, _TARGET = 'data.ctrl[:] = target', '0.3 * np.clip(action, -1, 1)'
_ANGLES, _GYRO = 'data.qpos[7:] - default\n', "data.sensor('gyro').data"
_RATES = 'np.clip(0.05 * data.qvel[6:], -0.1, 0.1)'
_MOTORS = deployments.XML.replace(deployments.SERVOS, deployments.MOTORS)
_ALL, _STATE = range(4), [*range(13), *range(15, 27), *range(28, 40)]
_MISREAD = """np.zeros(3); q = np.roll(data.qpos[3:7], 1) * [1, -1, -1, -1]
    mujoco.mju_rotVecQuat(gravity, np.array([0, 0, -1.0]), q)"""

# the text that is replaced, the new one, and the stage, field, relation and entries
# fmt: off
_FAULTS = {
  'late action': (_CTRL, "data.ctrl[:] = late(step, target)", 'timing', 'ctrl', 'delay', _ALL),
  'history': ('history.ravel()', 'history[::-1].ravel()', 'timing', 'history', 'permuted', [*range(28, 32), *range(36, 40)]),
  'kp': (_CTRL, PD.replace('8 *', '6 *'), 'action', 'kp', 'scale', _ALL),
}
_MORE_FAULTS = {
  'joint order': (_ANGLES, '(data.qpos[7:] - default)[[1, 0, 3, 2]]\n', 'observation', 'angles', 'permuted', TERMS['angles']),
  'world frame': (_GYRO, f'turn @ {_GYRO}', 'observation', 'gyro', 'frame', TERMS['gyro']),
  'no clip of the action': (_TARGET, '0.3 * action', 'action', 'ctrl', 'clip', _ALL),
  'rate': ('range(4)', 'range(2)', 'timing', 'control_period', 'rate', ()),
  'start': ('mujoco.mj_resetDataKeyframe(model, data, 0)', '', 'timing', 'start_pose', 'offset', [0, 1, 2]),
  'two joints': (_RATES, f'{_RATES}[[0, 2, 1, 3]]', 'observation', 'rates', 'permuted', [20, 21]),
  'sign': (_GYRO, f'{_GYRO} * [1, -1, 1]', 'observation', 'gyro', 'sign', [4]),
  'scale': (_GYRO, f'{_GYRO} * 0.25', 'observation', 'gyro', 'scale', TERMS['gyro']),
  'small scale': (_GYRO, f'{_GYRO} * 1.05', 'observation', 'gyro', 'scale', TERMS['gyro']),
  'degrees': (_ANGLES, 'np.degrees(data.qpos[7:] - default)\n', 'observation', 'angles', 'scale', TERMS['angles']),
  'offset': (_ANGLES, 'data.qpos[7:]\n', 'observation', 'angles', 'offset', TERMS['angles']),
  'velocity of the root': ("data.sensor('speed').data", 'data.qvel[:3]', 'observation', 'linvel', 'frame', TERMS['linvel']),
  'no transpose': ('turn.T @', 'turn @', 'observation', 'gravity', 'frame', [6, 7]),
  'xyzw': ('quat = data.qpos[3:7]', 'quat = data.qpos[[4, 5, 6, 3]]', 'observation', 'quat', 'permuted', TERMS['quat']),
  'gravity from xyzw': ('turn.T @ [0, 0, -1]', _MISREAD, 'observation', 'gravity', 'frame', TERMS['gravity']),
  'no clip': (_RATES, '0.05 * data.qvel[6:]', 'observation', 'rates', 'clip', TERMS['rates']),
  'late term': (_ANGLES, "late('angles', data.qpos[7:] - default)\n", 'observation', 'angles', 'delay', TERMS['angles']),
  'late observation': ('obs[None]', "late('obs', obs)[None]", 'timing', 'observation', 'delay', _STATE),
  'no last action': ('rates, action,', 'rates, 0 * action,', 'observation', 'last_act', 'constant', TERMS['last_act']),
  'nonsense': (_ANGLES, 'np.sin(9 * data.qpos[7:])\n', 'observation', 'angles', None, TERMS['angles']),
  'not a number': (_GYRO, f'{_GYRO} * [1, 1, np.nan]', 'observation', 'gyro', None, [5]),
  'action scale': (_TARGET, _TARGET.replace('0.3', '0.25'), 'action', 'ctrl', 'scale', _ALL),
  'action order': (_CTRL, f'{_CTRL}[[0, 1, 3, 2]]', 'action', 'ctrl', 'permuted', [2, 3]),
  'action sign': (_TARGET, f'{_TARGET} * [1, -1, 1, 1]', 'action', 'ctrl', 'sign', [1]),
  'action offset': ('target = default +', 'target =', 'action', 'ctrl', 'offset', _ALL),
  'smoothed action': ('target = default + ' + _TARGET, f'target = (target + default + {_TARGET}) / 2', 'action', 'ctrl', 'filter', _ALL),
  'action a little late': (_CTRL, f'if step == 2: {_CTRL}', 'timing', 'ctrl', 'delay', _ALL),
  'kv': (_CTRL, PD.replace('0.1 *', '0.3 *'), 'action', 'kv', 'scale', _ALL),
  'no torque limit': (_CTRL, PD.replace('-2, 2', '-99, 99'), 'action', 'torque', 'clip', _ALL),
  'PD at the rate of the policy': (_CTRL, f'if step == 0: {PD}', 'timing', 'pd_rate', None, _ALL),
  'action scale under PD': (_CTRL, PD.replace('target', '(2 * target - default)'), 'action', 'ctrl', 'scale', _ALL),
}
_CALLBACK = [
  ('with mujoco.viewer.launch_passive(model, data) as viewer:\n  mujoco.mj_forward(model, data)\n  while viewer.is_running():',
   'def control(model, data):\n  global action, history\n  if round(data.time / 0.005) % 4 == 0:'),
  (deployments.SCRIPT[deployments.SCRIPT.index('    for step in'):],
   f'    {_CTRL}\nmujoco.set_mjcb_control(control)\nmujoco.viewer.launch(model, data)\n'),
]
# fmt: on


@functools.cache
def _task():
  return loading.load(deployments.Crawler())


def _named(report):
  return [
    (f.stage, f.field, f.relation, list(f.entries)) for f in report.findings
  ]


def _cases(faults):
  return [(name.replace(' ', '_'), *fault) for name, fault in faults.items()]


_TRAINED = functools.cache(deployment.Trained)  # the same for every script


class _TestCase(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    self.enter_context(mock.patch.object(deployment, 'Trained', _TRAINED))
    self.folder = pathlib.Path(
      self.enter_context(tempfile.TemporaryDirectory())
    )

  def diff(self, *edits, xml=None, mend=False, **options):
    uses_pd = any(
      '0.1 * data.qvel' in new or '0.3 * data.qvel' in new for _, new in edits
    )
    xml = xml or (_MOTORS if uses_pd else deployments.XML)
    script = deployments.write(self.folder, edits, xml)
    return mujoco_parity.diff(_task(), script, mend=mend, **options)


class ScriptTest(_TestCase):
  @parameterized.named_parameters(
    ('callback', _CALLBACK),
    ('pd_law', [(_CTRL, PD)]),
  )
  def test_a_sound_script_matches(self, edits):
    report = self.diff(*edits)
    self.assertEqual(report.verdict, 'match', str(report))
    inputs = report.results[0].extra['diff']['inputs']
    self.assertEqual(inputs, {'command': [13, 14], 'clock': [27]})

  @tiers.scheduled
  @parameterized.named_parameters(
    ('loop', []),
    ('its_own_noise', [(_GYRO, f'{_GYRO} + np.random.default_rng(int(data.time * 999)).normal(0, 0.05, 3)')]),
    ('old_and_new', [('turn.T @ [0, 0, -1]', 'np.zeros(3); mujoco.mju_rotVecQuat(gravity, np.array([0, 0, -1.0]), data.qpos[3:7] * [1, -1, -1, -1])')]),
    ('ends_early', [('viewer.is_running()', 'data.time < 1.2')]),
    ('resets', [('    viewer.sync()', '    if data.time > 0.7:\n      mujoco.mj_resetDataKeyframe(model, data, 0); history *= 0')]),
    ('applied_forces', [(_CTRL, PD.replace('ctrl[:]', 'qfrc_applied[6:]'))]),
  )  # fmt: skip
  def test_another_sound_script_matches(self, edits):
    report = self.diff(*edits)
    self.assertEqual(report.verdict, 'match', str(report))

  def _assert_named_alone(self, old, new, stage, field, relation, entries):
    report = self.diff((old, new))
    self.assertEqual(
      _named(report), [(stage, field, relation, list(entries))], str(report)
    )

  @parameterized.named_parameters(_cases(_FAULTS))
  def test_a_fault_is_named_alone(self, *fault):
    self._assert_named_alone(*fault)

  @tiers.scheduled
  @parameterized.named_parameters(_cases(_MORE_FAULTS))
  def test_another_fault_is_named_alone(self, *fault):
    self._assert_named_alone(*fault)

  def test_three_faults_are_named_and_mended(self):
    faults = [
      _MORE_FAULTS['world frame'],
      _MORE_FAULTS['degrees'],
      _MORE_FAULTS['action order'],
    ]
    report = self.diff(*(each[:2] for each in faults), mend=True)
    self.assertCountEqual(
      _named(report), [(*f[2:5], list(f[5])) for f in faults]
    )
    self.assertEqual([f.confirmed for f in report.findings], [True] * 3)
    extra = json.loads(report.to_json())['results'][0]['extra']['diff']
    self.assertGreater(extra['mended']['reward'], 2 * extra['as_is']['reward'])
    self.assertIn('obs[15:19] = obs[15:19] / 57.29', report.to_text())
    self.assertIn('15: angles[0]', report.to_html())

  @tiers.scheduled
  def test_the_model_of_a_script_is_compared_as_it_runs(self):
    edit = 'session = ', 'model.dof_damping[7] = 1\nsession = '
    report = self.diff(edit, *_CALLBACK, mend=True)
    self.assertIsNotNone(report.results[0].extra['diff']['mended'], str(report))
    found = [(f.stage, f.field, f.element) for f in report.findings]
    self.assertEqual(found, [('model', 'dof_damping', 'hip1')])

  @tiers.scheduled
  def test_another_network_is_found(self):
    deployments.network(self.folder / 'other.onnx', seed=1)
    report = self.diff(policy=self.folder / 'other.onnx')
    self.assertEqual(
      _named(report), [('action', 'network', None, [0, 1, 2, 3])]
    )

  @tiers.scheduled
  @parameterized.parameters(
    ('quat = data.qpos[3:7]', 'quat = data.quat', r'AttributeError and crashed \(play.py, line 26\)'),
    ('    viewer.sync()', '    while True: pass', 'hangs at line 38'),
    ("action = session.run(None, {'obs': obs[None].astype(np.float32)})[0][0]", '', 'never calls a network'),
  )  # fmt: skip
  def test_a_script_that_does_not_run(self, old, new, message):
    limit = 15 if 'while' in new else 60
    with self.assertRaisesRegex(mujoco_parity.InputError, message):
      self.diff((old, new), time_limit=limit)


class LogTest(_TestCase):
  def _log(self):
    edits = [
      ('viewer.is_running()', 'data.time < 3'),
      ('with mujoco.viewer.launch_passive(model, data) as viewer:', 'rows = []\nif True:'),
      ('import mujoco, mujoco.viewer', 'import mujoco'),
      ('    for step in', '    action += np.random.default_rng(len(rows)).normal(0, 0.3, 4).astype(np.float32)\n    target = default + 0.3 * np.clip(action, -1, 1)\n    rows.append(np.hstack([data.time, data.qpos, data.qvel, obs, action, target]))\n    for step in'),
      ('    viewer.sync()\n    time.sleep(0.02)', "np.save(here / 'rows.npy', rows)"),
    ]  # fmt: skip
    subprocess.run(
      [sys.executable, deployments.write(self.folder, edits)], check=True
    )
    parts = np.split(
      np.load(self.folder / 'rows.npy'), np.cumsum([1, 11, 10, 40, 4]), 1
    )
    return dict(
      zip(('time', 'qpos', 'qvel', 'obs', 'action', 'ctrl'), parts, strict=True)
    )

  def test_a_sound_log_matches_and_a_fault_in_one_is_named(self):
    log = self._log()
    np.savez(self.folder / 'log.npz', **log)
    report = mujoco_parity.diff(_task(), self.folder / 'log.npz')
    self.assertEqual(report.verdict, 'match', str(report))

    log['obs'][:, 16] *= -1
    log['ctrl'] = log['ctrl'][:, [1, 0, 2, 3]]
    header = [f'{k}_{i}' for k, v in log.items() for i in range(v.shape[1])]
    path = self.folder / 'log.csv'
    np.savetxt(
      path, np.hstack(list(log.values())), '%.6g', ',', header=','.join(header)
    )
    self.assertCountEqual(
      _named(mujoco_parity.diff(_task(), path)),
      [
        ('observation', 'angles', 'sign', [16]),
        ('action', 'ctrl', 'permuted', [0, 1]),
      ],
    )

    del log['obs']
    np.savez(self.folder / 'log.npz', **log)
    with self.assertRaisesRegex(mujoco_parity.InputError, 'has no obs'):
      mujoco_parity.diff(_task(), self.folder / 'log.npz')


class ModelTest(_TestCase):
  def test_a_value_that_training_randomizes_over_is_covered(self):
    task = loading.load(
      playground_tasks.for_training(playground_tasks.Hopper('jax'), worlds=64)
    )
    for factor, verdict in ((1.1, 'match'), (2, 'differs')):
      deployed = mujoco.MjModel.from_xml_string(playground_tasks.XML)
      deployed.body('leg').mass *= factor
      report = mujoco_parity.diff(task, deployed)
      (finding,) = report.findings
      self.assertEqual((finding.field, finding.element), ('body_mass', 'leg'))
      self.assertEqual(
        (report.verdict, finding.covered), (verdict, factor < 1.3)
      )

  def test_a_policy_singles_out_what_costs_it(self):
    xml = deployments.XML.replace('armature=".01"', 'armature=".012"')
    xml = xml.replace('size="1 1 1"', 'size="1 1 1" friction="1.1"')
    xml = xml.replace('"hip2" kp="8"', '"hip2" gear="-1" kp="8"')
    deployments.write(self.folder, xml=xml)
    report = mujoco_parity.diff(
      _task(),
      self.folder / 'scene.xml',
      self.folder / 'policy.onnx',
      episodes=4,
      steps=25,
    )
    loss = report.results[0].extra['diff']['policy']
    self.assertEqual(
      loss['culprits'], [{'field': 'actuator_gear', 'element': 'hip2'}]
    )
    self.assertEqual(report.findings[0].field, 'actuator_gear')
    self.assertIn(
      "model.actuator_gear[model.actuator('hip2').id, :1] = [1]", str(report)
    )

  def test_the_command_line(self):
    deployments.write(self.folder)
    first, second = self.folder / 'scene.xml', self.folder / 'other.xml'
    second.write_text(deployments.XML.replace('damping=".2"', 'damping="1"'))
    for arguments, code in (
      ([first, first], 0),
      ([first, second], 1),
      ([first, second, f'--json={second}'], 2),
      ([first, self.folder / 'play.py'], 2),
    ):
      self.assertEqual(fixture.cli('diff', *arguments).code, code)


class BisectTest(_TestCase):
  @tiers.scheduled
  def test_the_release_in_which_the_results_move(self):
    own = {'PATH': f'{self.folder}', 'MUJOCO_PARITY_CACHE': f'{self.folder}'}
    self.enter_context(mock.patch.dict(os.environ, own))
    task = _task()
    self.enter_context(mock.patch.object(loading, 'load', lambda *_: task))
    wrong = {'backend': 50}
    releases.publish(self.folder, {'3.10.0': {}, '3.11.0': {}, '3.12.0': wrong})
    deployments.network(self.folder / 'policy.onnx')
    ran = fixture.cli(
      'bisect', 'playground:Crawler', f'--policy={self.folder}/policy.onnx',
      '--versions=3.10.0,3.12.0', '--steps=20', '--episodes=18',
      f'--json={self.folder}/report.json',
    )  # fmt: skip
    self.assertEqual(ran.code, 1, ran.out + ran.err)
    (result,) = json.loads((self.folder / 'report.json').read_text())['results']
    (change,) = result['extra']['bisect']['changes']
    self.assertEqual((change['from'], change['to']), ('3.11.0', '3.12.0'))
    self.assertEqual({move['side'] for move in change['moves']}, {'backend'})


if __name__ == '__main__':
  absltest.main()
