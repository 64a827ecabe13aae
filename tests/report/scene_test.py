"""What the HTML page is given to draw."""

import dataclasses
import itertools
import json
import re
from unittest import mock

from absl.testing import absltest
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import elements
from mujoco_parity.report.html import contacts
from mujoco_parity.report.html import error_charts
from mujoco_parity.report.html import frames
from mujoco_parity.report.html import shapes
from mujoco_parity.report.html import visible
from tests import fixture
from tests import replays


class DataTest(absltest.TestCase):
  def test_page_of_1000_humanoid_steps_is_under_10_mb(self):
    page = self.create_tempfile('page.html')
    mjm = fixture.example('humanoid')
    ctrl = f'{self.create_tempdir().full_path}/ctrl.npy'
    np.save(ctrl, np.zeros((1000, mjm.nu)))
    fixture.cli(
      'check',
      fixture.EXAMPLES / 'humanoid.xml',
      '--backend=native32',
      f'--ctrl={ctrl}',
      f'--html={page.full_path}',
    )
    self.assertLess(len(page.read_bytes()), 10e6)
    frames = re.search(r'"index":(\[.*?\])', page.read_text())[1]
    self.assertEqual(json.loads(frames), list(range(1000)))

  def test_few_frames_keep_the_findings_and_the_parting(self):
    result = replays.differing()
    states = frames.choose(result, frames.STATES, np.arange(result.states), 2)
    self.assertLessEqual(len(states), 2 + len(result.findings))
    self.assertContainsSubset([f.state for f in result.findings], states)
    steps = frames.choose(result, frames.ROLLOUT, np.arange(100), 2)
    step = result.rollout.backend_horizon
    self.assertEqual(steps.tolist(), [0, step, step + 1, 99])

  def test_contacts_are_left_out_by_whole_pairs_but_not_a_findings(self):
    rows = np.zeros((4 * contacts.MOST, 12), np.float32)
    rows[:, 1] = 1 + np.arange(len(rows)) // 4
    rows[:, 2] = np.random.default_rng(0).uniform(-1, 0, len(rows))
    rows[:8, 2] = 0  # the shallowest: a finding's pair, and one that differs
    theirs = np.delete(rows, 4, axis=0)[::-1]
    one, other = (
      np.bincount(kept[:, 1].astype(int), minlength=len(rows))
      for kept in contacts.drawn(rows, theirs, {(0, 1)})
    )
    self.assertEqual(one.sum(), contacts.MOST + 4)
    self.assertEqual((one[1], set(one)), (4, {0, 4}))
    self.assertEqual(np.flatnonzero(one != other).tolist(), [2])

  def test_a_contact_is_the_same_with_its_geoms_exchanged(self):
    table = np.zeros((2, 31))
    table[:, :2], table[:, 10] = [(3, 5), (5, 3)], (1, -1)
    np.testing.assert_array_equal(*contacts.listed(table))

  def test_a_hull_closes_a_hollow(self):
    spec = mujoco.MjSpec()
    corners = [0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0.2, 0.2, 0.2]
    faces = [0, 2, 1, 0, 1, 3, 0, 3, 2, 1, 2, 4, 2, 3, 4, 3, 1, 4]
    spec.add_mesh(name='cup', uservert=corners, userface=faces)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname='cup')
    vertices, faces = shapes.collider(spec.compile(), 0)
    self.assertAlmostEqual(np.linalg.det(vertices[faces]).sum(), 1, 5)

  def test_a_rollouts_finding_shows_both_engines_in_its_state(self):
    result = replays.differing()
    finding = dataclasses.replace(result.findings[0], level=3, state=7)
    result = replays.again(dataclasses.replace(result, findings=(finding,)))
    clip = result.detail.replay.clips[-1]
    self.assertEqual(clip.kind, frames.place(result, finding))
    self.assertEqual(clip.index.tolist(), [7])
    for side in clip.sides:
      ball = finding.where.samples['qpos'][0, :3]
      np.testing.assert_allclose(side.pos[0, replays.BALL], ball)

  def test_a_backend_that_gives_nothing_is_posed_by_mujoco(self):
    self.assertTrue(replays.differing().detail.replay.own_poses)
    refuse = mock.Mock(side_effect=errors.InconclusiveError)
    result = replays.again(replays.differing(), refuse)
    side = result.detail.replay.clips[0].sides[1]
    ball = result.detail.tracks['backend']['qpos'][:, :3]
    np.testing.assert_allclose(side.pos[:, replays.BALL], ball)
    self.assertEqual(set(side.ncon), {-1})
    self.assertIn('gave no poses', replays.render(result))

  def test_bones_join_up_a_model_that_has_only_feet(self):
    mjm = replays.feet_only()
    bones = visible.drawing(mjm).bones
    self.assertCountEqual(bones, range(1, mjm.nbody))
    np.testing.assert_allclose(bones[mjm.body('calf').id], [[0, 0, -0.2]])
    knee = elements.Element('', 'joint', (mjm.joint('hip').id,))
    self.assertEqual(visible.of(mjm, knee, bones), [-mjm.body('thigh').id])

  def test_a_model_with_its_shapes_needs_no_bones(self):
    self.assertEmpty(visible.drawing(replays.differing().detail.mjm).bones)

  def test_the_plots_mark_the_states_that_the_findings_count(self):
    result = replays.differing()
    (finding,) = (f for f in result.findings if f.field == 'contact.dist')
    errors = dict(result.detail.errors)
    # the judge lets some states pass their tolerance by a little
    errors['collision'] = np.fmax(errors['collision'], 1.5)
    detail = dataclasses.replace(result.detail, errors=errors)
    alone = dataclasses.replace(result, findings=(finding,), detail=detail)
    self.assertLess(finding.failing_states, result.states)
    states, stages, _ = error_charts.of(alone, {})
    stems = states.figure['data'][0]
    self.assertLen(set(stems['x']) - {None}, finding.failing_states)
    self.assertEqual(stems['name'], f'differs: {finding.failing_states} states')
    cells = np.array(stages.figure['data'][0]['z'], float)
    self.assertEqual((cells > 0).sum(), finding.failing_states)

  def test_an_element_is_shown_by_its_bodys_visible_geoms(self):
    mjm = replays.differing().detail.mjm
    for kind, index in dict(joint=1, tendon=0, actuator=0, sensor=0).items():
      element = elements.Element('', kind, (index,))
      self.assertEqual(visible.of(mjm, element), replays.ARM, kind)

  def test_primitives_fill_their_bounding_boxes(self):
    mjm = replays.differing().detail.mjm
    solids = shapes.solids(mjm, np.arange(mjm.ngeom), 20_000)
    self.assertLen(solids, mjm.ngeom - 2)
    for geom, (vertices, _) in solids.items():
      size = np.ptp(vertices, axis=0) / 2
      np.testing.assert_allclose(size, mjm.geom_aabb[geom, 3:], rtol=1e-5)

  def test_primitives_of_any_scale_are_closed_and_face_outwards(self):
    volumes = dict(
      sphere=4 / 3 * np.pi,
      ellipsoid=8 * np.pi,
      capsule=16 / 3 * np.pi,
      cylinder=4 * np.pi,
      box=48,
    )
    for (kind, volume), scale in itertools.product(volumes.items(), (1e-5, 9)):
      mjm = mujoco.MjModel.from_xml_string(
        f'<mujoco><worldbody><geom type="{kind}" '
        f'size="{scale} {2 * scale} {3 * scale}"/></worldbody></mujoco>'
      )
      vertices, faces = shapes.solids(mjm, np.arange(1), 20_000)[0]
      enclosed = np.linalg.det(vertices[faces] / scale + 1).sum() / 6
      self.assertBetween(enclosed / volume, 0.97, 1.0001, kind)

  def test_a_large_mesh_is_simplified_and_keeps_its_size(self):
    points = np.random.default_rng(0).normal(size=(3000, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    spec = mujoco.MjSpec()
    spec.add_mesh(name='ball', uservert=points.ravel())
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname='ball')
    vertices, faces = shapes.solids(spec.compile(), np.arange(1), 500)[0]
    self.assertBetween(len(faces), 250, 500)
    np.testing.assert_allclose(np.ptp(vertices, axis=0), 2, rtol=0.1)


if __name__ == '__main__':
  absltest.main()
