"""The script that `reduce` writes, for every field and on every engine."""

import contextlib
import io
import json
import pathlib
import runpy
import shlex
import tempfile

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.backends import registry
from mujoco_parity.commands.reduce import script
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import results
from tests import fixture

# has an element of each kind, an active limit and a contact
_EVERYTHING = """
<mujoco>
  <worldbody>
    <geom type="plane" size="1 1 1"/><site name="post" pos="0.3 0.1 0.4"/>
    <body pos="0 0 0.1" euler="5 10 15">
      <joint name="lift" type="slide" range="0 1" stiffness="3"/>
      <joint name="turn" axis="0 1 0" pos="0.02 0 0"/>
      <geom size="0.1" pos="0.01 0.02 0"/>
      <site name="eye" pos="0.1 0 0"/><camera pos="0 0 1"/>
    </body>
  </worldbody>
  <tendon>
    <spatial name="cord"><site site="post"/><site site="eye"/></spatial>
  </tendon>
  <actuator><general tendon="cord" dyntype="filter"/></actuator>
  <sensor>
    <jointpos joint="lift"/><framequat objtype="site" objname="eye"/>
  </sensor>
  <keyframe><key qpos="-0.01 0.1" qvel="0.2 0.5" act="0.3" ctrl="1"/></keyframe>
</mujoco>
"""
_ROW = mujoco.mjtConstraint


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


class ScriptTest(_Folder):
  def findings(self, mjm):
    """Yields a finding, of 0.001, for each field that the model has."""
    rows = [
      elements.row_code(np.array(int(kind)), np.array(index))
      for kind, index in (
        (_ROW.mjCNSTR_LIMIT_JOINT, 0),
        (_ROW.mjCNSTR_CONTACT_PYRAMIDAL, 1),
      )
    ]
    first = dict.fromkeys(
      'tendon actuator activation camera clock'.split(), [0]
    )
    indices = {**first, 'row': rows, 'vertex': [], 'slot': []}
    for field in fields.FIELDS[:-1]:
      for index in map(int, indices.get(field.kind, [1])):
        locus = elements.describe(mjm, field.kind, index)
        yield results.Finding(
          *(field.level, field.stage, field.name, locus.text, None, 0, 1),
          reference=0,
          value=0.01,
          error=100,
          _locus=locus,
          _group=index >> 48,
        )

  @parameterized.parameters('warp', 'mjx')
  def test_reads_every_field_alike_on_both_engines(self, backend):
    registry.find(backend).devices()  # which sets up the kernel cache
    mjm = mujoco.MjModel.from_xml_path(self.write(_EVERYTHING))
    ran = {}
    for finding in self.findings(mjm):
      with self.subTest(field=finding.field, element=finding.element):
        text = script.render(
          mjm, finding, backend, ['model.xml'], script.Options()
        )
        code = runpy.run_path(self.write(text, 'out.py'))
        if (step := finding.stage == 'integrator') not in ran:
          with contextlib.redirect_stdout(io.StringIO()):
            ran[step] = [
              code[run](mjm, code['initial'](mjm))
              for run in ('run_mujoco', 'run_backend')
            ]
        ours, theirs = (code['read'](mjm, get) for get in ran[step])
        self.assertGreater(ours.size, 0)
        np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-4)
        if finding.field.endswith('count'):
          self.assertGreater(ours.item(), 0)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
      self.assertEqual(code['main'](), 0, printed.getvalue())


if __name__ == '__main__':
  absltest.main()
