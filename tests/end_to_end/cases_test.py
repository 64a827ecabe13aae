"""Small models with known answers; see cases/README.md."""

import contextlib
import json
import os
import re

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

from tests import fixture
from tests import tiers


def _name(case):
  """Returns the name of the variant, if the case has one, or of the model."""
  variants = re.findall(r'--backend_model=(\S+)', ' '.join(case['flags']))
  return (*variants, case['model'])[0].removesuffix('.xml')


_CASES = [
  (_name(case), case)
  for case in json.loads((fixture.CASES / 'expected.json').read_text())
  if mujoco.__version__ in case['verdict']
]
# Each case compiles for some ten seconds, so one of each kind runs on every
# change. The scheduled tier runs them all.
_ON_EVERY_CHANGE = (
  'mjx_mocap_child_pose',
  'sink',
  'sink_offset',
  'sink_solimp',
  'warp_box_box_twisted_stack',
  'warp_chaotic_pendulum',
  'warp_contact_order_only',
  'warp_njmax_overflow',
  'warp_one_iteration_warmstart',
  'warp_slippery_floor_nan',
  'warp_stiff_servo_rounding',
)
_EXIT = {'match': 0, 'differs': 1, 'inconclusive': 3}
_CAUSES = {
  'warp_box_box_twisted_stack': 'box_box_collider',
  'warp_box_box_tilted_landing': 'box_box_collider',
  'warp_slippery_floor_nan': 'small_friction',
  'warp_one_iteration_warmstart': 'warm_start',
  'warp_hfield_margin_depth': 'hfield_margin',
  'warp_mesh_on_plane': 'vertex_skin',
  'mjx_capsule_upright_on_slope': 'capsule_tangent',
  'warp_capsule_upright_on_slope': 'capsule_tangent',
  'warp_capsules_near_parallel': 'parallel_capsules',
  'warp_flex_edge_spring': 'ignored_feature',
  'mjx_rangefinder_terrain': 'ignored_feature',
  'warp_implicit_coriolis_sign': None,
  'mjx_mocap_child_pose': 'mocap_children',
  'mjx_saturated_servo_implicitfast': 'saturated_derivative',
  'mjx_gravcomp_without_actuators': 'ignored_actuatorgravcomp',
  'mjx_ellipsoid_fluid_ignored': 'ignored_feature',
  'mjx_cable_plugin_ignored': 'ignored_feature',
}


class CasesTest(parameterized.TestCase):
  def test_this_version_has_its_cases(self):
    counts = {'3.10.0': 35, '3.11.0': 6, '4.2.0': 46}
    self.assertLen(_CASES, counts[mujoco.__version__])

  @parameterized.named_parameters(
    (name, name, case)
    for name, case in _CASES
    if tiers.SCHEDULED or name in _ON_EVERY_CHANGE
  )
  def test_case(self, name, case):
    path = os.path.abspath(self.create_tempfile().full_path)
    with contextlib.chdir(fixture.CASES):
      ran = fixture.cli(
        'check', case['model'], *case['flags'], f'--json={path}'
      )
    verdict = case['verdict'][mujoco.__version__]
    self.assertEqual(ran.code, _EXIT[verdict], ran.out + ran.err)
    with open(path) as file:
      (result,) = json.load(file)['results']
    self.assertEqual(result['verdict'], verdict)
    if 'warns' in case:
      said = '\n'.join([*result['notes'], result['reason'] or ''])
      self.assertRegex(said, f'(?i){case["warns"]}')

    findings = [f for f in result['findings'] if f['accepted'] is None]
    if verdict != 'differs':
      self.assertEmpty(findings)
      return
    # One fault, so one stage. A case of --also runs the default states, which
    # on an old version meet the faults of other cases too.
    if not any(flag.startswith('--also') for flag in case['flags']):
      self.assertLen({finding['stage'] for finding in findings}, 1)
    self.assertIn(findings[0]['stage'], case['stage'])
    cause = (findings[0]['cause'] or {}).get('id')
    if name in _CAUSES:
      self.assertEqual(cause, _CAUSES[name])
    for finding in findings:
      self.assertTrue(finding['cause'] or finding['needs'], finding)
    if 'explains' in case:
      said = json.dumps([findings[0]['cause'], findings[0]['needs']])
      self.assertRegex(said, f'(?i){case["explains"]}')
    if 'not_cause' in case:
      self.assertNotRegex(cause or '', f'(?i){case["not_cause"]}')


if __name__ == '__main__':
  absltest.main()
