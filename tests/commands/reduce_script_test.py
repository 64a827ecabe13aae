"""The script that `reduce` writes, for every field and on every engine."""

import contextlib
import io
import pathlib
import runpy

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.commands.reduce import script
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.engines import registry
from mujoco_parity.engines import scripts
from tests import fixture

_EACH_KIND = (fixture.MODELS / 'each_kind.xml').read_text()
_ROW = mujoco.mjtConstraint


def _finding(mjm, field, index):
  """Returns a finding, of 0.01, in the element with an index or code."""
  locus = elements.describe(mjm, field.kind, index)
  return results.Finding(
    *(field.level, field.stage, field.name, locus.text, None, 0, 1),
    reference=0,
    value=0.01,
    error=100,
    where=results.Where(
      locus, int(elements.variety(mjm, field.kind, np.array([index]))[0])
    ),
  )


def _row(kind, index):
  return int(elements.row_code(np.array(int(kind)), np.array(index)))


def _findings(mjm):
  """Yields a finding for each field that the model has."""
  rows = [
    _row(_ROW.mjCNSTR_LIMIT_JOINT, 0),
    _row(_ROW.mjCNSTR_CONTACT_PYRAMIDAL, 1),
  ]
  first = dict.fromkeys('tendon actuator activation camera clock'.split(), [0])
  indices = {**first, 'row': rows, 'energy': [0, 1], 'vertex': [], 'slot': []}
  for field in fields.FIELDS:
    # a rollout's script is tested apart
    for index in indices.get(field.kind, [1]) * (field.stage != 'rollout'):
      yield _finding(mjm, field, index)


class ScriptTest(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    self.folder = pathlib.Path(self.create_tempdir().full_path)
    self.ran = {}

  def load(self, text):
    (self.folder / 'model.xml').write_text(text)
    return mujoco.MjModel.from_xml_string(text)

  def read(self, mjm, finding, backend, controls=()):
    """Returns what the script reads of MuJoCo, and of the backend."""
    registry.find(backend).devices()  # which sets up the kernel cache
    text = script.render(
      mjm, finding, backend, ['model.xml'], scripts.Options(), controls
    )
    (self.folder / 'out.py').write_text(text)
    self.code = code = runpy.run_path(str(self.folder / 'out.py'))
    # scripts that differ only in what they read share one run
    runs = text.partition('def run_mujoco')[2].partition('def read')[0]
    if runs not in self.ran:
      with contextlib.redirect_stdout(io.StringIO()):
        self.ran[runs] = [
          code[run](mjm, code['initial'](mjm))
          for run in ('run_mujoco', 'run_backend')
        ]
    return [code['read'](mjm, get) for get in self.ran[runs]]

  @parameterized.parameters('warp', 'mjx')
  def test_reads_every_field_alike_on_both_engines(self, backend):
    energy = 'disable' if backend == 'mjx' else 'enable'  # MJX refuses it
    mjm = self.load(_EACH_KIND.replace('enable', energy))
    for finding in _findings(mjm):
      if (finding.field, energy) == ('energy', 'disable'):
        continue
      with self.subTest(field=finding.field, element=finding.element):
        ours, theirs = self.read(mjm, finding, backend)
        self.assertGreater(ours.size, 0)
        np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-4)
        if finding.field.endswith('count'):
          self.assertGreater(ours.item(), 0)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
      self.assertEqual(self.code['main'](), 0, printed.getvalue())

  @parameterized.parameters('warp', 'mjx')
  def test_a_rollout_takes_a_step_for_each_row_of_controls(self, backend):
    energy = 'disable' if backend == 'mjx' else 'enable'
    mjm = self.load(_EACH_KIND.replace('enable', energy))
    controls = np.linspace(0, 1, 3 * mjm.nu).reshape(3, -1)
    mjd = states_lib.initial(mjm, 0).to_data(mjm)
    for mjd.ctrl in controls:
      mujoco.mj_step(mjm, mjd)
    for name, index, expected in (
      ('rollout.act', 0, mjd.act),
      ('rollout.distance', 0, mjd.qpos),
      ('rollout.qvel', 0, mjd.qvel),
      ('rollout.sensordata', 0, mjd.sensordata),
    ):
      finding = _finding(mjm, fields.BY_NAME[name], index)
      for read in self.read(mjm, finding, backend, controls):
        np.testing.assert_allclose(read[0, 0], expected[0], 1e-3, 1e-5)

  @parameterized.parameters('cvel', 'cacc', 'cfrc_ext', 'subtree_angmom')
  def test_reads_all_of_a_bodys_numbers(self, name):
    mjm = self.load(_EACH_KIND)
    mjd = states_lib.initial(mjm, 0).to_data(mjm)
    mujoco.mj_forward(mjm, mjd)
    ours, _ = self.read(mjm, _finding(mjm, fields.BY_NAME[name], 1), 'warp')
    self.assertTrue(ours.any())
    np.testing.assert_allclose(ours, getattr(mjd, name)[1:], atol=1e-9)

  def test_reads_a_sparse_jacobian_as_a_dense_one(self):
    found = []
    for layout in ('dense', 'sparse'):
      self.ran.clear()
      mjm = self.load(
        _EACH_KIND.replace('<option', f'<option jacobian="{layout}"')
      )
      row = _row(_ROW.mjCNSTR_CONTACT_PYRAMIDAL, 1)
      finding = _finding(mjm, fields.BY_NAME['efc_J'], row)
      found += self.read(mjm, finding, 'warp')
    self.assertEqual(found[0].shape, (4, mjm.nv))
    np.testing.assert_allclose(found, [found[0]] * 4, atol=1e-5)

  def test_reads_the_contacts_of_a_flex(self):
    mjm = self.load(
      pathlib.Path(fixture.case('warp_flex_on_ellipsoid')).read_text()
    )
    mjd = mujoco.MjData(mjm)
    mujoco.mj_forward(mjm, mjd)
    finding = _finding(mjm, fields.BY_NAME['contact.dist'], 1)
    ours, _ = self.read(mjm, finding, 'warp')
    self.assertEqual(finding.element, 'geom cushion|flex patch')
    self.assertNotEmpty(ours)
    np.testing.assert_allclose(ours.ravel(), mjd.contact.dist, atol=1e-7)


if __name__ == '__main__':
  absltest.main()
