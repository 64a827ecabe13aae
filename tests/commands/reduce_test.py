"""`reduce` from the command line."""

import contextlib
import json
import os
import pathlib
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
from unittest import mock
from xml.sax import saxutils

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import mujoco_warp as mjw
import numpy as np

from mujoco_parity import files
from mujoco_parity.commands.reduce import passes
from tests import fixture
from tests import grafts

_ONE_STATE = '--keyframe=0', '--steps=1'
_HOSTILE = 'a"b\'```\n# <img> $x {y}\x1b'
# an extra body; the tile's pair differs in every supported version
_TILES = """
<mujoco model="secret">
  <worldbody>
    <geom name=%s type="box" size="0.1 0.1 0.03" pos="0 0 -0.03"/>
    <body name="secret_spare" pos="1 0 0"><geom size="0.1"/></body>
    <body name="secret_tile">
      <freejoint/><geom type="box" size="0.1 0.1 0.03"/>
    </body>
  </worldbody>
  <keyframe><key qpos="0 0 0.0295 0.9238795 0 0 0.3826834"/></keyframe>
</mujoco>
""" % saxutils.quoteattr(_HOSTILE)  # noqa: UP031
_SLIDER = """
<mujoco>
  <worldbody>
    <body><joint type="slide"/><geom size="0.1"/><site name="s"/></body>
  </worldbody>
  <sensor><velocimeter name="imu" site="s"/></sensor>
  <keyframe><key qvel="5"/></keyframe>
</mujoco>
"""
_EACH_KIND = (fixture.MODELS / 'each_kind.xml').read_text()


def _identity(finding):
  return [finding[key] for key in ('stage', 'field', 'element')]


class _Folder(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    self.folder = pathlib.Path(
      self.enter_context(tempfile.TemporaryDirectory())
    )
    self.enter_context(contextlib.chdir(self.folder))

  def write(self, text, name='model.xml'):
    (self.folder / name).write_text(text)
    return name

  def result(self, *arguments, code=1):
    done = fixture.cli(*arguments, '--json=result.json')
    self.assertEqual(done.code, code, done.out + done.err)
    return json.loads((self.folder / 'result.json').read_text())['results'][0]

  def reduce(self, *arguments, code=1):
    """Reduces a model, and checks the outcome by the command in its report."""
    result = self.result('reduce', *arguments, '--out=out.xml', code=code)
    figures = result['extra']['reduction']
    again = self.result(*shlex.split(figures['command'])[1:])
    self.assertIn(
      _identity(result['findings'][0]), list(map(_identity, again['findings']))
    )
    return result['findings'][0], figures


class ReduceTest(_Folder):
  def test_humanoid_on_a_height_field(self):
    model = self.write(grafts.humanoid_on_terrain())
    finding, figures = self.reduce(
      model, '--finding=contact.dist', '--levels=1'
    )
    self.assertEqual(figures['stopped'], 'finished')
    mjm = mujoco.MjModel.from_xml_path('out.xml')
    self.assertEqual((mjm.ngeom, mjm.nbody, mjm.nu), (2, 2, 0))
    if mujoco.mj_version() >= 4_002_000:  # older ones differ without a margin
      self.assertGreater(mjm.geom_margin.sum(), 0)

    # our package cannot be imported there
    (self.folder / 'absent').mkdir()
    self.write('raise ImportError', 'absent/mujoco_parity.py')
    environment = {
      'WARP_CACHE_PATH': files.cache_folder('warp'),
      **os.environ,
      'PYTHONPATH': os.pathsep.join([str(self.folder / 'absent'), *sys.path]),
    }
    done = subprocess.run(
      [sys.executable, self.folder / 'out.py'],
      cwd='/',
      env=environment,
      capture_output=True,
      text=True,
    )
    self.assertEqual(done.returncode, 1, done.stderr)
    self.assertIn(finding['element'], done.stdout)
    self.assertRegex(done.stdout, r'difference 0\.\d+, tolerance')

  def test_names_stay_text_and_the_element_stays(self):
    model = self.write(_TILES)
    (first,) = self.result('check', model, *_ONE_STATE)['findings']
    finding, figures = self.reduce(model, *_ONE_STATE)
    self.assertEqual(_identity(finding), _identity(first))
    self.assertEqual(finding['element'], f'geoms {_HOSTILE}|#2 of secret_tile')
    self.assertEqual((figures['after']['body'], figures['script_exit']), (1, 1))
    fence, outside = None, []
    for line in (self.folder / 'out.md').read_text().splitlines():
      ticks = len(line) - len(line.lstrip('`'))
      if fence is None and ticks >= 3:
        fence = ticks
      elif fence is None:
        outside.append(line)
      elif ticks >= fence:
        fence = None
    self.assertIsNone(fence)
    self.assertNotIn('img', ''.join(outside))

  def test_anonymize(self):
    model = self.write(_TILES, 'secret.xml')
    finding, _ = self.reduce(model, *_ONE_STATE, '--anonymize')
    self.assertEqual(finding['element'], 'geoms geom1|geom3')
    for name in ('out.xml', 'out.py', 'out.md', 'result.json'):
      self.assertNotRegex((self.folder / name).read_text(), 'secret|img')

  def test_a_contact_with_a_flex(self):
    model = fixture.case('warp_flex_on_ellipsoid')
    text = pathlib.Path(model).read_text()
    rougher = text.replace('"cushion"', '"cushion" friction="2"')
    finding, figures = self.reduce(
      *(model, *_ONE_STATE, '--anonymize', '--budget=0.001'),
      f'--backend_model={self.write(rougher, "variant.xml")}',
    )
    self.assertEqual(finding['element'], 'geom geom1|flex flex1')
    self.assertEqual(figures['trials'], 1)

  def test_budget_and_interrupt_leave_a_result(self):
    model = self.write(_TILES)
    _, figures = self.reduce(model, *_ONE_STATE, '--budget=0.001')
    self.assertEqual((figures['stopped'], figures['trials']), ('budget', 1))
    with mock.patch.object(passes, 'shrink', side_effect=KeyboardInterrupt):
      _, figures = self.reduce(model, *_ONE_STATE, code=130)
    self.assertEqual(figures['stopped'], 'interrupted')
    self.assertIn('interrupted', (self.folder / 'out.md').read_text())

  def test_backend_model_and_override(self):
    model = self.write(_EACH_KIND)
    variant = self.write(_EACH_KIND.replace('"3"', '"30"'), 'variant.xml')
    finding, figures = self.reduce(
      model,
      *_ONE_STATE,
      f'--backend_model={variant}',
      '--override=opt.iterations=7',
    )
    self.assertEqual(
      _identity(finding), ['passive', 'qfrc_passive', 'dof lift']
    )
    self.assertEqual(
      sum(figures['after'].values()) - figures['after']['geom'], 2
    )
    self.assertEqual(figures['script_exit'], 1)
    self.assertIn(
      'stiffness="30"', (self.folder / 'out.backend.xml').read_text()
    )

  def test_state_that_a_keyframe_cannot_hold(self):
    # the accelerometer is within its cutoff, but for the applied force
    text = """
      <mujoco>
        <worldbody><body><joint type="slide"/><geom size="0.1"/><site name="s"/>
        </body></worldbody>
        <sensor><accelerometer name="imu" site="s" cutoff="%d"/></sensor>
      </mujoco>"""
    model, variant = self.write(text % 90), self.write(text % 20, 'variant.xml')
    np.savez('states.npz', qfrc_applied=[[210.0]])
    finding, figures = self.reduce(
      model, '--states=states.npz', f'--backend_model={variant}'
    )
    self.assertEqual(finding['element'], 'sensor imu')
    self.assertEqual(figures['beyond_keyframe'], ['qfrc_applied'])
    self.assertEqual(figures['script_exit'], 1)

  def test_a_fault_that_needs_earlier_steps(self):
    step = mjw.step

    def drifting(m, d):
      step(m, d)
      d.steps = getattr(d, 'steps', 0) + 1
      if d.steps > 2:
        d.qvel.assign(d.qvel.numpy() * 1.05)

    with mock.patch.object(mjw, 'step', drifting):
      finding, figures = self.reduce(self.write(_SLIDER), '--steps=40')
    self.assertEqual(finding['field'], 'rollout.qvel')
    self.assertEqual((figures['steps'], figures['script_exit']), (3, 1))
    self.assertEqual(figures['after']['sensor'], 0)
    self.assertEqual(runpy.run_path('out.py')['main'](), 0)

  def test_where_to_look(self):
    forces = _SLIDER.replace(
      '<worldbody>', '<option viscosity="%d"/><worldbody>'
    )
    _, figures = self.reduce(
      self.write(forces % 1),
      f'--backend_model={self.write(forces % 2, "variant.xml")}',
      '--steps=8',
    )
    culprit = figures['culprit']
    self.assertEqual(culprit['triggers'], ['option viscosity'])
    self.assertRegex(' '.join(culprit['triggered']), r'passive.py:\d+ _fluid')
    file, line, name = re.split('[: ]', culprit['written_by'])
    source = pathlib.Path(mjw.__file__).parents[1] / file
    self.assertEqual(source.name, 'passive.py')
    self.assertIn(f'def {name}(', source.read_text())
    self.assertIn('kernel', source.read_text().splitlines()[int(line) - 1])

  def test_a_delay_only_hides_where_a_finding_begins(self):
    delayed = _SLIDER.replace(
      '"imu"', '"imu" delay="1" nsample="2" cutoff="%d"'
    )
    result = self.result(
      *('reduce', self.write(delayed % 90), '--out=out.xml', *_ONE_STATE),
      f'--backend_model={self.write(delayed % 2, "variant.xml")}',
    )
    self.assertEqual(result['findings'][0]['field'], 'step.history')
    self.assertRegex(
      ' '.join(result['notes']), 'it shows earlier, in sensors: sensordata'
    )

  def test_nothing_to_reduce(self):
    done = fixture.cli(
      'reduce', self.write(_EACH_KIND), *_ONE_STATE, '--out=out.xml'
    )
    self.assertEqual(done.code, 0)
    self.assertIn('nothing to reduce', done.out)
    self.assertEqual(os.listdir(), ['model.xml'])

  def test_an_accepted_finding_is_not_reduced(self):
    other = _EACH_KIND.replace('stiffness="3"', 'stiffness="4"')
    flags = [
      self.write(_EACH_KIND),
      '--backend_model=' + self.write(other, 'other.xml'),
      *_ONE_STATE,
    ]
    self.result('check', *flags, '--write_accept=accepted.toml', code=1)
    flags += ['--accept=accepted.toml', '--out=out.xml']
    self.result('reduce', *flags, code=0)
    self.assertNotIn('out.xml', os.listdir())

  @parameterized.parameters(
    ('main.xml', 'give --out'),
    ('main.xml --out=main.xml', 'it is an input'),
    ('main.xml --out=./model.xml', 'it is an input'),
    ('main.xml --out=link.xml', 'it is an input'),
    ('main.xml --out=out.xml --json=main.xml', 'it is an input'),
    ('main.xml --out=out.xml --json=out.md', 'the same file'),
    ('main.xml --out=train.xml', 'reduce did not write it'),
    ('main.xml --out=out.txt', 'must end in .xml'),
    ('main.xml --out=no/out.xml', 'no folder'),
    ('main.xml --out=out.xml --budget=0', 'budget'),
    ('main.xml --out=out.xml --backend=warp,mjx', 'one backend'),
    ('main.xml --out=out.xml --steps=1 --finding=bias', r'1 \(collision'),
    ('model.mjb --out=out.xml', 'no such file'),
  )
  def test_bad_input_changes_no_file(self, arguments, message):
    self.write(_TILES)
    self.write('<mujoco><include file="model.xml"/></mujoco>', 'main.xml')
    self.write('print()', 'train.py')
    os.symlink('model.xml', 'link.xml')
    before = {path: path.read_bytes() for path in self.folder.iterdir()}
    done = fixture.cli('reduce', *arguments.split())
    self.assertEqual(done.code, 2, done.out + done.err)
    self.assertRegex(done.err, message)
    self.assertEqual({p: p.read_bytes() for p in self.folder.iterdir()}, before)


if __name__ == '__main__':
  absltest.main()
