"""Real engines' contacts get their known causes, and a planted fault none."""

import importlib.util
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

from mujoco_parity.core import batch
from mujoco_parity.engines import colliders
from mujoco_parity.engines.backend import Traits
from mujoco_parity.engines.colliders import Way
from mujoco_parity.explain import needs
from tests import cpu
from tests import fixture

_VERSION = mujoco.__version__
_WARP = {
  '4.2.0': {'floor|box': 'box_corners'},
  '3.11.0': {
    'floor|box': 'box_corners',
    'floor|mesh': 'vertex_skin',
    'floor|peg': 'capsule_tangent',
    'rail|rod': 'parallel_capsules',
    'stub|ball': 'short_projection',
  },
}[_VERSION]
_MJX = {
  'floor|box': 'vertex_skin',
  'floor|mesh': 'vertex_skin',
  'floor|peg': 'capsule_tangent',
  'rail|rod': 'parallel_capsules',
  'stub|ball': 'short_projection',
  'block|plank': 'capsule_on_box',
}
_MARGIN_DIFFERS = _VERSION != '3.11.0'
_ROUGH = {
  'ground|ball': 'hfield_margin' if _MARGIN_DIFFERS else 'contact_cap',
  'ground|rod': 'hfield_prisms',
  'ground|slab': 'contact_cap',
}
_SCENES = [
  ('warp', 'warp', 'primitives', _WARP),
  ('warp_rough', 'warp', 'rough', _ROUGH),
]
_HAS_MJX = bool(importlib.util.find_spec('mujoco.mjx'))
if _HAS_MJX:
  _SCENES += [
    ('mjx', 'mjx', 'primitives', _MJX),
    (
      'mjx_limited',
      'mjx',
      'limited',
      dict.fromkeys(('floor|right', 'middle|right'), 'contact_limit'),
    ),
  ]


def _model(name):
  return fixture.model(f'contacts/{name}')


def _check(mjm, backend, **options):
  # the search for what a finding needs would compile a dozen further models
  with mock.patch.object(needs, 'of', return_value=()):
    return fixture.check(
      mjm, backend=backend, keyframe=0, steps=1, levels=(1,), **options
    )


def _causes(result):
  """Returns the causes of the findings, by their pairs of geoms."""
  found = {}
  for each in result.findings:
    if each.stage == 'collision':
      pair = each.element.removeprefix('geoms ')
      found.setdefault(pair, set()).add(each.cause and each.cause.id)
  return found


def _cause(result, pair):
  return next(f.cause for f in result.findings if f.element == f'geoms {pair}')


def _resized(mjm, by):
  """Returns the model with every moving geom larger by a length."""
  moving = mjm.geom_bodyid > 0
  variant = fixture.variant(mjm, 'geom_size', moving, shift=by)
  variant.mesh_vert *= 1 + by / 0.03  # a mesh is about as deep as that
  return variant


class EnginesTest(parameterized.TestCase):
  @parameterized.named_parameters(_SCENES)
  def test_each_pair_gets_its_cause(self, backend, name, causes):
    found = _causes(_check(_model(name), backend))
    self.assertEqual(found, {pair: {each} for pair, each in causes.items()})

  @parameterized.named_parameters(_SCENES)
  def test_a_resized_geom_gets_none(self, backend, name, causes):
    mjm = _model(name)
    # the judge allows a convex collider about 10 micrometres
    sizes = {'primitives': (1e-5, -3e-4), 'rough': (1e-4,), 'limited': (-1e-5,)}
    for by in sizes[name]:
      with self.subTest(by=by):
        found = _causes(_check(mjm, backend, backend_model=_resized(mjm, by)))
        self.assertContainsSubset(causes, found)
        self.assertEqual(set().union(*found.values()), {None}, found)

  @absltest.skipUnless(_VERSION == '4.2.0', 'the pose was found on 4.2.0')
  def test_a_foot_in_the_air_gets_a_contact_from_a_prism(self):
    (finding,) = _check(_model('airborne'), 'warp').findings
    self.assertEqual((finding.reference, finding.value), (0, 1))
    self.assertEqual(finding.cause.id, 'hfield_prisms')
    self.assertEqual(finding.wrong, 'backend')
    self.assertIn('do not touch', finding.wrong_evidence)

  @absltest.skipUnless(_VERSION == '4.2.0', 'the pose was found on 4.2.0')
  def test_crossing_edges_get_the_depth_of_a_face(self):
    mjm = _model('crossing')
    (finding,) = _check(mjm, 'warp').findings
    self.assertEqual(finding.cause.id, 'box_face_depth')
    self.assertEqual(finding.wrong, 'backend')
    found = _causes(_check(mjm, 'warp', backend_model=_resized(mjm, 1e-4)))
    self.assertEqual(set().union(*found.values()), {None})

  def test_a_moved_geom_is_a_finding_of_its_own(self):
    mjm = _model('primitives')
    moved = fixture.variant(
      mjm, 'geom_pos', (mjm.geom('box').id, 2), shift=1e-5
    )
    finding = _check(mjm, 'warp', backend_model=moved).findings[0]
    self.assertEqual((finding.field, finding.cause), ('geom_xpos', None))

  @absltest.skipUnless(_MARGIN_DIFFERS, 'MuJoCo treats the margin alike')
  def test_another_margin_is_not_the_known_one(self):
    mjm = _model('rough')
    wider = fixture.variant(mjm, 'geom_margin', mjm.geom('ball').id, shift=1e-4)
    found = _causes(_check(mjm, 'warp', backend_model=wider))
    self.assertEqual(found['ground|ball'], {None})

  @absltest.skipUnless(_MARGIN_DIFFERS, 'MuJoCo treats the margin alike')
  def test_the_override_of_a_margin_removes_it(self):
    (finding,) = _check(
      fixture.case('warp_hfield_margin_depth'), 'warp'
    ).findings
    self.assertEqual(finding.cause.overrides, ('geom_margin=0',))

  @absltest.skipUnless(_HAS_MJX, 'MJX is not installed')
  def test_each_limit_is_named_and_their_override_removes_both(self):
    result = _check(_model('limited'), 'mjx')
    points, pairs = (_cause(result, p) for p in ('floor|right', 'middle|right'))
    self.assertIn('remove max_contact_points,', points.remedy)
    self.assertIn('remove max_geom_pairs,', pairs.remedy)
    lifted = _check(_model('limited'), 'mjx', override=points.overrides)
    self.assertEqual(lifted.verdict, 'match')

  @absltest.skipUnless('floor|peg' in _WARP, 'this release has mended them')
  def test_the_remedy_names_the_release_that_mends_it(self):
    result = _check(_model('primitives'), 'warp')
    self.assertIn('MJWarp 3.16.0', _cause(result, 'floor|mesh').remedy)
    tangent = _cause(result, 'floor|peg')
    self.assertIn('MJWarp 4.1.0', tangent.remedy)
    self.assertEqual(tangent.overrides, ('opt.cone=elliptic',))


class RulesTest(parameterized.TestCase):
  @parameterized.product(
    geom=('type="box" size=".1 .07 .05"', 'type="capsule" size=".05 .1"'),
    kept=(0, 1),
  )
  def test_a_lost_contact_is_none_of_the_known_ways(self, geom, kept):
    mjm = mujoco.MjModel.from_xml_string(f"""<mujoco><worldbody>
      <geom type="plane" size="1 1 1"/>
      <body pos="0 0 .045" euler="0 {90 * ('capsule' in geom)} 0">
        <freejoint/><geom {geom}/></body>
    </worldbody><keyframe><key/></keyframe></mujoco>""")

    def lose(record):
      record.contacts[:, kept:, batch.DIST] = 1
      return record.replace(rows=None)

    engine = cpu.faulty(record=lose)
    engine.TRAITS = Traits(colliders=dict.fromkeys(Way))
    (finding,) = cpu.check(mjm, engine, keyframe=0, steps=1).findings
    self.assertEqual((finding.field, finding.cause), ('contact.count', None))

  def test_a_way_ends_with_the_release_that_mends_it(self):
    ways = {Way.PRISMS: None, Way.MESH_SKIN: '0.1.0', Way.BOX_SKIN: '99.0.0'}
    self.assertCountEqual(
      colliders.of_installed('numpy', ways), (Way.PRISMS, Way.BOX_SKIN)
    )


if __name__ == '__main__':
  absltest.main()
