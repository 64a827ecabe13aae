"""The command line, as a user meets it."""

import json
import os
import pathlib
import signal
import subprocess
import sys
from unittest import mock
from xml.etree import ElementTree

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity import files
from mujoco_parity import progress
from mujoco_parity.commands.check import checking
from mujoco_parity.commands.check import isolation
from mujoco_parity.engines import installs
from tests import fixture
from tests import user_files

_ARM = fixture.EXAMPLES / 'arm.xml'
_PENDULUM = """<mujoco><option {option}/><worldbody><body>
  <joint name="{name}" axis="0 1 0" damping="{damping}"/>
  <geom size="0.1" pos="0.2 0 0" contype="0" conaffinity="0"/>
</body></worldbody>{more}</mujoco>"""
_URDF = """<robot name="bar"><link name="base"/><link name="bar"><inertial>
  <origin xyz="0.1 0 0"/><mass value="1"/>
  <inertia ixx="0.1" iyy="0.1" izz="0.1" ixy="0" ixz="0" iyz="0"/>
  </inertial></link>
  <joint name="pin" type="continuous"><parent link="base"/><child link="bar"/>
  <axis xyz="0 1 0"/></joint></robot>"""


class CliTest(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    # on a busy machine, lines of progress would join the errors
    self.enter_context(mock.patch.object(progress.LOGGER, 'disabled', True))
    self.folder = pathlib.Path(self.create_tempdir().full_path)

  def _pendulum(
    self, file='pendulum.xml', name='pin', damping=0.1, option='', more=''
  ):
    path = self.folder / file
    path.write_text(
      _PENDULUM.format(name=name, damping=damping, option=option, more=more)
    )
    return path

  def _process(self, *arguments, **options):
    environment = {
      **os.environ,
      'PYTHONPATH': os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    environment['BUILD_WORKING_DIRECTORY'] = str(self.folder)
    command = [
      sys.executable,
      *options.pop('python', ()),
      '-m',
      'mujoco_parity',
    ]
    pipe = subprocess.PIPE
    return subprocess.Popen(
      [*command, *arguments],
      env=environment,
      stdout=pipe,
      stderr=pipe,
      text=True,
    )

  @parameterized.parameters(
    ([], 'give a command'),
    (['chek'], 'valid: check'),
    (['check'], 'at least one model'),
    (['check', 'absent.xml'], 'absent.xml: no such file'),
    (['check', _ARM, '--colour'], "unknown flag '--colour'"),
    (['check', _ARM, '--steps=many'], 'steps'),
    (['check', _ARM, '--steps=0'], 'steps must be from 1'),
    (['check', _ARM, '--levels=1,4'], 'unknown level 4'),
    (['check', _ARM, '--keyframe=home'], 'valid: 0 (ready)'),
    (['check', _ARM, '--backend=bullet'], 'valid: warp, mjx'),
    (['check', _ARM, '--device=cuda:99'], 'unknown device'),
    (['check', _ARM, '--tolerance=loose'], 'valid: measured, table'),
    (['check', _ARM, '--override=opt.iteration=3'], 'opt.iterations'),
    (['check', _ARM, '--override=opt.cone=round'], 'pyramidal, elliptic'),
    (['check', _ARM, '--override=opt.timestep=0'], 'must be positive'),
    (['check', _ARM, '--override=backend.speed=1'], 'unknown option of warp'),
    (['check', _ARM, '--json=absent/report.json'], 'no folder absent'),
    (['check', _ARM, '--accept=absent.toml'], '--write_accept'),
    (['check', _ARM, '--ctrl=a.csv', '--states=b.csv'], 'only one of'),
    (
      ['check', _ARM, f'--backend_model={fixture.EXAMPLES}/humanoid.xml'],
      'nq=26',
    ),
  )
  def test_bad_usage_is_one_line_and_exit_2(self, arguments, expected):
    ran = fixture.cli(*arguments)
    self.assertEqual((ran.code, ran.out), (2, ''))
    self.assertLen(ran.err.splitlines(), 1)
    self.assertIn(expected, ran.err)

  @parameterized.parameters('broken.xml', 'broken.mjb')
  def test_a_broken_model(self, name):
    (self.folder / name).write_text('<mujoco><worldbody><geom/')
    ran = fixture.cli('check', self.folder / name)
    self.assertEqual(ran.code, 2)
    self.assertLen(ran.err.splitlines(), 1)

  def test_a_refused_model_gives_the_reason_and_exit_3(self):
    ran = fixture.cli(
      'check', self._pendulum(option='integrator="implicit"'), '--backend=mjx'
    )
    self.assertEqual(ran.code, 3)
    self.assertRegex(ran.out, 'MJX refuses the model: .*IMPLICIT')

  def test_an_unstable_reference_is_inconclusive(self):
    servo = '<actuator><position joint="pin" kp="1e9"/></actuator>'
    ran = fixture.cli('check', self._pendulum(more=servo))
    self.assertEqual(ran.code, 3)
    self.assertIn('the reference is unstable', ran.out)

  def test_our_own_bug_is_exit_4(self):
    with mock.patch.object(
      checking.Job, 'check', side_effect=KeyError('planted')
    ):
      self.assertEqual(fixture.cli('check', _ARM).code, 4)

  def test_mismatched_versions_name_the_fix(self):
    with mock.patch.object(installs, 'least_version', return_value=(99, 0, 0)):
      ran = fixture.cli('check', _ARM)
    self.assertEqual(ran.code, 2)
    self.assertIn(f'pip install mujoco-warp=={mujoco.__version__}', ran.err)
    with mock.patch.object(mujoco, '__version__', '3.3.0'):
      self.assertIn('too old', fixture.cli('check', _ARM).err)

  def test_reports_hold_the_contract_and_keep_names_as_text(self):
    name = '&lt;b&gt;&amp;&#27;[2J'
    model = self._pendulum(name=name)
    variant = self._pendulum('variant.xml', name=name, damping=0.2)
    report, junit = self.folder / 'report.json', self.folder / 'junit.xml'
    ran = fixture.cli(
      'check',
      model,
      f'--backend-model={variant}',
      f'--json={report}',
      f'--junit={junit}',
      '--steps=30',
    )
    self.assertEqual(ran.code, 1)
    self.assertNotIn('\x1b', ran.out)
    self.assertIn('dof <b>&\\x1b[2J', ran.out)

    document = json.loads(report.read_text())
    self.assertEqual(document['schema'], 1)
    self.assertEqual(document['versions']['mujoco'], mujoco.__version__)
    (result,) = document['results']
    self.assertEqual((result['backend'], result['states']), ('warp', 30))
    (finding,) = result['findings']
    self.assertEqual(finding['element'], 'dof <b>&\x1b[2J')
    self.assertEqual(
      (finding['level'], finding['stage'], finding['cause']),
      (1, 'passive', None),
    )
    self.assertAlmostEqual(finding['value'] / finding['reference'], 2, 5)

    root = ElementTree.parse(junit).getroot()
    self.assertEqual(root.get('failures'), '1')
    self.assertIn(
      '<b>&', root.find('.//testcase[@name="passive"]/failure').text
    )

  def test_an_override_applies_to_both_sides(self):
    variant = self._pendulum('variant.xml', damping=0.2)
    arguments = (
      'check',
      self._pendulum(),
      f'--backend_model={variant}',
      '--steps=9',
    )
    self.assertEqual(fixture.cli(*arguments).code, 1)
    self.assertEqual(
      fixture.cli(*arguments, '--override=dof_damping=1').code, 0
    )

  def test_a_row_of_ctrl_is_a_state(self):
    path = self.folder / 'ctrl.npy'
    np.save(path, np.full((17, 4), 0.1))
    self.assertIn('17 states', fixture.cli('check', _ARM, f'--ctrl={path}').out)

  def test_own_states_and_a_policy(self):
    mjm = fixture.example('arm')
    states = [mujoco.MjData(mjm) for _ in range(3)]
    self.assertEqual(fixture.check(mjm, states=states).states, 3)
    result = fixture.check(mjm, policy=lambda m, d: 0.5 * d.qpos[:4], steps=12)
    self.assertEqual(
      (result.verdict, result.rollout.reference_horizon), ('match', 12)
    )

  def test_coverage_names_what_was_never_exercised(self):
    result = fixture.check(fixture.example('humanoid'), steps=1, levels=(1,))
    never = result.coverage.never_exercised
    self.assertIn('limit of joint left_knee', never['limits'].names)
    self.assertIn('geoms floor|head', never['geom pairs'].names)
    self.assertIn('integrator (level 2)', result.coverage.not_compared)
    never = fixture.check(
      fixture.example('humanoid'), levels=(1,)
    ).coverage.never_exercised
    self.assertEqual(
      [never[k].missed for k in ('joints', 'limits', 'actuators')], [0, 0, 0]
    )

  def test_a_folder_of_models_survives_a_broken_one(self):
    folder = self.folder / 'mes modèles'
    (folder / 'pièces').mkdir(parents=True)
    (folder / 'pièces' / 'coin é.obj').write_text(user_files.TETRAHEDRON)
    (folder / 'pièces' / 'part.xml').write_text(
      '<mujoco><worldbody><body><joint/><geom type="mesh" mesh="m" contype="0" '
      'conaffinity="0"/></body></worldbody></mujoco>'
    )
    (folder / 'scène.xml').write_text(
      '<mujoco><asset><mesh name="m" file="pièces/coin é.obj"/></asset>'
      '<include file="pièces/part.xml"/></mujoco>'
    )
    (folder / 'bar.urdf').write_text(_URDF)
    (folder / 'broken.xml').write_text('<mujoco><oops/></mujoco>')
    mujoco.mj_saveModel(
      mujoco.MjModel.from_xml_string(_URDF), str(folder / 'bar.mjb')
    )

    # relative paths, as under `bazel run`
    process = self._process(
      'check', 'mes modèles', '--json=all.json', '--steps=8'
    )
    out, err = process.communicate()
    self.assertEqual(process.returncode, 2, out + err)
    results = json.loads((self.folder / 'all.json').read_text())['results']
    self.assertEqual(
      {os.path.basename(r['model']): r['verdict'] for r in results},
      {
        'bar.mjb': 'match',
        'bar.urdf': 'match',
        'broken.xml': 'inconclusive',
        'scène.xml': 'match',
      },
    )
    self.assertRegex(out, r'model +warp\n')

  def test_a_crash_loses_only_its_own_result(self):
    request = checking.Request(steps=2)
    found = isolation.check_each(
      [fixture.Crashing(), str(_ARM)], ['native32'], request
    )
    crashed, sound = (each.result for each in found)
    self.assertEqual(
      (crashed.verdict, sound.verdict), ('inconclusive', 'match')
    )
    self.assertIn('crashed', crashed.reason)

  def test_a_spec_is_a_model(self):
    spec = mujoco.MjSpec.from_file(str(self._pendulum()))
    self.assertEqual(fixture.check(spec, steps=4).verdict, 'match')

  def test_help_imports_no_engine(self):
    process = self._process('check', '--help', python=['-X', 'importtime'])
    out, err = process.communicate()
    self.assertIn('--backend_model', out)
    self.assertNotRegex(err, r'\| +(mujoco|numpy|warp|jax)\n')
    self.assertIn('reduce', fixture.cli('--help').out)

  def test_info(self):
    out = fixture.cli('info').out
    self.assertRegex(out, f'mujoco +{mujoco.__version__}')
    self.assertRegex(out, 'backend warp +cpu')
    self.assertRegex(out, 'shadow +native')

  def test_an_interrupt_leaves_no_file(self):
    model = fixture.EXAMPLES / 'humanoid.xml'
    process = self._process(
      'check', str(model), '--steps=200000', '--json=out.json'
    )
    self.assertStartsWith(process.stderr.readline(), '... ')
    process.send_signal(signal.SIGINT)
    _, err = process.communicate()
    self.assertEqual(process.returncode, 130)
    self.assertNotIn('Traceback', err)
    self.assertEmpty(os.listdir(self.folder))

  def test_a_failed_write_keeps_the_old_file(self):
    path = self._pendulum()
    before = path.read_text()
    with self.assertRaises(KeyboardInterrupt), files.atomic(path) as file:
      file.write(b'half')
      raise KeyboardInterrupt
    self.assertEqual(path.read_text(), before)
    self.assertEqual(os.listdir(self.folder), [path.name])


if __name__ == '__main__':
  absltest.main()
