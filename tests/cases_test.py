"""Small models with known answers; see cases/README.md."""

import json

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

from tests import fixture

_CASES = [
  (case['model'].removesuffix('.xml'), case)
  for case in json.loads((fixture.CASES / 'expected.json').read_text())
  if mujoco.__version__ in case['verdict']
]
_EXIT = {'match': 0, 'differs': 1, 'inconclusive': 3}
_CAUSES = {
  'warp_box_box_twisted_stack': 'box_box_collider',
  'warp_box_box_tilted_landing': 'box_box_collider',
  'warp_slippery_floor_nan': 'small_friction',
  'warp_one_iteration_warmstart': 'warm_start',
  'warp_hfield_margin_depth': None,
  'warp_implicit_coriolis_sign': None,
  'mjx_mocap_child_pose': 'algorithm',
  'mjx_ellipsoid_fluid_ignored': 'ignored_feature',
  'mjx_cable_plugin_ignored': 'ignored_feature',
}


class CasesTest(parameterized.TestCase):
  def test_this_version_has_its_cases(self):
    self.assertLen(_CASES, 5 if mujoco.__version__ == '3.11.0' else 24)

  @parameterized.named_parameters((name, name, case) for name, case in _CASES)
  def test_case(self, name, case):
    path = self.create_tempfile().full_path
    ran = fixture.cli(
      'check', fixture.case(name), *case['flags'], f'--json={path}'
    )
    verdict = case['verdict'][mujoco.__version__]
    self.assertEqual(ran.code, _EXIT[verdict], ran.out + ran.err)
    with open(path) as file:
      (result,) = json.load(file)['results']
    self.assertEqual(result['verdict'], verdict)

    findings = result['findings']
    if verdict != 'differs':
      self.assertEmpty(findings)
      return
    # one fault, so one stage
    self.assertLen({finding['stage'] for finding in findings}, 1)
    self.assertIn(findings[0]['stage'], case['stage'])
    if name in _CAUSES:
      self.assertEqual((findings[0]['cause'] or {}).get('id'), _CAUSES[name])


if __name__ == '__main__':
  absltest.main()
