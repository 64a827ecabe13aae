"""On the real engines, `check` names each known fault, and nothing like it."""

import ast
import importlib.util
import pathlib
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.engines import registry
from mujoco_parity.explain import catalogue
from mujoco_parity.explain import needs
from mujoco_parity.explain.faults import entries
from mujoco_parity.explain.faults import recognition
from tests import fixture

_LIVE = [f for f in entries.everything() if mujoco.__version__ in f.shown]
# a script of its own makes other calls than a check does
_NAMED = [f for f in _LIVE if f.cause_id and not f.script.compare]

# a pose in which the convex search goes astray on a CPU
_ASTRAY = """<mujoco><worldbody>
  <geom type="capsule" size="0.036966 0.058186" pos="-0.03 0.04 0.04"
        quat="0.017511 0.32958 -0.628 0.70476"/>
  <body><freejoint/><geom type="ellipsoid" size="0.085994 0.053216 0.054208"/>
  </body></worldbody><keyframe>
  <key qpos="-0.065546 -0.059143 0.07141 -0.76703 -0.016678 -0.53557 0.35292"/>
</keyframe></mujoco>"""


def _each(faults):
  return parameterized.named_parameters((each.name, each) for each in faults)


def _check(fault):
  mjm = mujoco.MjModel.from_xml_string(fault.model)
  levels = (1, 2) if fault.script.call == 'step' else (1,)
  return fixture.check(
    mjm, backend=fault.backend, keyframe=0, steps=1, levels=levels, device='cpu'
  )


def _causes(result):
  causes = [result.cause, *(each.cause for each in result.findings)]
  return [each.id for each in causes if each]


def _with_a_further_fault(backend, finding):
  """Makes a finding's field wrong by a tenth more of its difference."""
  cls, name = registry.find(backend), finding.field
  evaluate, extra = cls.evaluate, (finding.value - finding.reference) / 10

  def faulty(self, states, step):
    record = evaluate(self, states, step)
    if name.startswith('contact.'):  # a count cannot be off by a tenth
      contacts = record.contacts.copy()
      contacts[..., batch.DIST] *= 1.1
      return record.replace(contacts=contacts)
    if name.startswith('efc_'):
      rows = record.rows.copy()
      rows[..., batch.ROW.index(name.removeprefix('efc_'))] += extra
      return record.replace(rows=rows)
    # not the same in all bodies, which would only move the whole world
    values = record.arrays[name]
    wrong = values + extra * np.linspace(1, 2, values.shape[1])
    return record.replace(arrays=record.arrays | {name: wrong})

  return mock.patch.object(cls, 'evaluate', faulty)


class KnownFaultsTest(fixture.TestCase):
  @_each(_NAMED)
  def test_check_names(self, fault):
    result = _check(fault)
    self.assertIn(
      fault.cause_id, _causes(result), '\n'.join(fixture.lines(result))
    )
    if fault.test and result.findings:
      finding = next(
        f for f in result.findings if f.cause and f.cause.id == fault.id
      )
      # the other causes and the needs would compile, and are not the point
      own = [e for e in catalogue.TABLE if e.test is recognition.known_fault]
      with (
        _with_a_further_fault(fault.backend, finding),
        mock.patch.object(catalogue, 'TABLE', own),
        mock.patch.object(needs, 'of', return_value=()),
      ):
        found = _check(fault).findings
      (same,) = (
        f
        for f in found
        if f.signature.family == finding.signature.family
        and (f.field == finding.field or f.stage == 'collision')
      )
      self.assertIsNone(same.cause)
      self.assertEqual(finding.wrong, fault.wrong, finding.wrong_evidence)

  @parameterized.parameters((0, ['convex_search_diverges']), (5e-5, []))
  def test_a_cure_does_not_mend_a_wrong_geom(self, growth, causes):
    mjm = mujoco.MjModel.from_xml_string(_ASTRAY)
    result = fixture.check(
      mjm,
      backend_model=fixture.variant(mjm, 'geom_size', (0, 0), shift=growth),
      keyframe=0,
      steps=1,
      levels=(1,),
      device='cpu',
    )
    self.assert_fails(result, 'contact.dist')
    self.assertEqual(_causes(result), causes)

  @_each(_LIVE)
  def test_the_source_has_the_function(self, fault):
    module, _, function = fault.source.rpartition('.')
    if not module:
      self.assertTrue(hasattr(mujoco, function))
      return
    package = registry.needs(fault.backend).packages[0].module
    folder = pathlib.Path(importlib.util.find_spec(package).origin).parent
    tree = ast.parse((folder / '_src' / f'{module}.py').read_text())
    self.assertIn(function, [getattr(each, 'name', '') for each in tree.body])


if __name__ == '__main__':
  absltest.main()
