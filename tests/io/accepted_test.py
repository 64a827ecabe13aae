"""The list of accepted differences."""

import pathlib

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

import mujoco_parity
from tests import cpu
from tests import fixture
from tests import tiers

_STACK = fixture.case('warp_box_box_twisted_stack')
_ENTRY = """version = 1
[[accept]]
model = "*"
backend = "warp"
field = "{field}"
elements = ["*"]
bound = {bound}
reason = "known"
"""


class AcceptedTest(parameterized.TestCase):
  def setUp(self):
    super().setUp()
    self.folder = pathlib.Path(self.create_tempdir().full_path)
    self.file = self.folder / 'accepted.toml'

  def _check(self, *flags, model=_STACK):
    return fixture.cli('check', model, '--keyframe=0', '--steps=20', *flags)

  @parameterized.parameters(
    (
      'name="upper" type',
      'friction="1.001" name="upper" type',
      'contact.friction',
    ),
    ('pos="0 0 -0.03"', 'pos="0 0 -0.0299"', 'geom_xpos'),
    # the cause's experiment no longer mends this pair, so nothing is accepted
    ('0.03" pos', '0.0301" pos', 'contact.'),
  )
  @tiers.scheduled
  def test_a_draft_accepts_the_stack_and_not_a_fault_in_it(
    self, old, new, field
  ):
    self.assertEqual(self._check(f'--write_accept={self.file}').code, 1)
    self.assertIn('box_box_collider', self.file.read_text())
    ran = self._check(f'--accept={self.file}')
    self.assertEqual(ran.code, 0, ran.out)
    self.assertIn('accepted', ran.out)

    variant = self.folder / 'variant.xml'
    variant.write_text(pathlib.Path(_STACK).read_text().replace(old, new))
    ran = self._check(f'--accept={self.file}', f'--backend_model={variant}')
    self.assertEqual(ran.code, 1, ran.out)
    self.assertIn(field, ran.out)

  @tiers.scheduled
  def test_the_example_stack_has_no_rounding_to_accept(self):
    result = fixture.check(fixture.example('stack'), steps=100)
    causes = {f.cause and f.cause.id for f in result.findings}
    self.assertEqual(causes - {'tolerance_clamp'}, {'box_box_collider'})

  def test_a_larger_difference_fails(self):
    self.file.write_text(_ENTRY.format(field='contact.count', bound=3))
    ran = self._check(f'--accept={self.file}')
    self.assertEqual(ran.code, 1)
    self.assertIn('differs by 4, over the accepted 3', ran.out)

  def test_a_stale_entry_is_reported(self):
    self.file.write_text(_ENTRY.format(field='contact.count', bound=4))
    ran = self._check(
      f'--accept={self.file}', '--override=flag.nativeccd=disable'
    )
    self.assertEqual(ran.code, 0)
    self.assertIn('stale accepted entry', ran.out)

  def test_nan_is_never_accepted(self):
    self.file.write_text(_ENTRY.format(field='*', bound=1e300))
    model = fixture.case('warp_slippery_floor_nan')
    self.assertEqual(self._check(f'--accept={self.file}', model=model).code, 1)

  def test_a_draft_does_not_replace_a_reviewed_file(self):
    self.file.write_text('version = 1')
    self.assertEqual(self._check(f'--write_accept={self.file}').code, 2)
    self.assertEqual(self.file.read_text(), 'version = 1')

  @parameterized.parameters(
    ('version = 4', 'reads 1 to 3'),
    ('verison = 3', "unknown key 'verison'"),
    ('version = ', 'cannot read'),
    ('version = 1\n[[accept]]\nmodel = "*"', 'has no backend'),
    (_ENTRY.format(field='qacc', bound=1).replace('bound', 'bond'), "'bond'"),
    (_ENTRY.format(field='qac', bound=1), 'unknown field'),
    (_ENTRY.format(field='qacc', bound='inf'), 'finite'),
    (_ENTRY.format(field='qacc', bound=1).replace('known', ''), 'reason'),
  )
  def test_a_bad_file(self, text, expected):
    self.file.write_text(text)
    ran = self._check(f'--accept={self.file}')
    self.assertEqual(ran.code, 2)
    self.assertIn(expected, ran.err)


class NamesTest(fixture.TestCase):
  _MODEL = """<mujoco><worldbody>
    <body><joint name="a*&#x9b;\\" damping="1"/><geom size=".1"/></body>
    <body pos="1 0 0"><joint name="ab&#x9b;\\" damping="1"/><geom size=".1"/>
    </body>
  </worldbody><keyframe><key qvel="1 1"/></keyframe></mujoco>"""

  def _check(self, joint, **options):
    mjm = mujoco.MjModel.from_xml_string(self._MODEL)
    variant = fixture.variant(mjm, 'dof_damping', joint, 2)
    with cpu.registered():
      return mujoco_parity.check(
        mjm,
        backend=cpu.NAME,
        backend_model=variant,
        keyframe=0,
        steps=2,
        levels=[1],
        **options,
      )

  def test_a_draft_accepts_only_the_element_that_it_names(self):
    with cpu.registered():
      self._check(0).save(path := self.folder / 'draft.toml')
    self.assertNotIn('\x9b', path.read_text())
    self.assertEqual(self._check(0, accept=path).verdict, 'match')
    self.assertEqual(self._check(1, accept=path).verdict, 'differs')

  def test_a_backslash_of_an_earlier_version_stands_for_itself(self):
    path = self.accept({'qfrc_passive': 10}, elements=['*a*\\*'])
    self.assertEqual(self._check(1, accept=path).verdict, 'match')


if __name__ == '__main__':
  absltest.main()
