"""The HTML page, in headless Chromium."""

import dataclasses
import functools
import itertools
import json
import re
import sys
from unittest import mock
from xml.sax import saxutils

from absl.testing import absltest
import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.check import checking
from mujoco_parity.core import elements
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.reference import evaluator
from mujoco_parity.reference import pipeline
from mujoco_parity.report import envelope
from mujoco_parity.report import overview
from mujoco_parity.report.html import page as html
from mujoco_parity.report.html import replay
from mujoco_parity.report.html import shapes
from mujoco_parity.report.html import visible
from tests import browser
from tests import fixture

_NAME = (
  '</script>"\'<b class=mine>&lt;<img class=mine src=x onerror=alert(1)><!--'
)
_SCENE = f"""
<mujoco>
  <asset>
    <hfield name="hill" nrow="4" ncol="6" size=".5 .5 .1 .1"/>
    <mesh name="wedge" vertex="0 0 0  .2 0 0  0 .2 0  0 0 .2"/>
  </asset>
  <worldbody>
    <geom name="floor" type="plane" size="2 2 1"/>
    <geom type="hfield" hfield="hill" pos="0 .8 .01"/>
    <body name={saxutils.quoteattr(_NAME)} pos="0 0 .12">
      <freejoint/>
      <geom name={saxutils.quoteattr(_NAME)} size=".1"/>
    </body>
    <body name="arm" pos=".8 0 .8">
      <joint name="hinge" axis="0 1 0"/>
      <geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/>
      <geom type="mesh" mesh="wedge"/>
      <geom type="box" size=".04 .04 .04" pos=".3 0 0"/>
      <geom type="cylinder" size=".03 .1" pos=".2 0 0"/>
      <geom type="ellipsoid" size=".02 .1 .04" pos=".1 0 0"/>
      <geom size=".01" group="3"/>
      <site name="tip"/>
    </body>
  </worldbody>
  <tendon><fixed><joint joint="hinge" coef="1"/></fixed></tendon>
  <actuator><motor joint="hinge"/></actuator>
  <sensor><gyro site="tip"/></sensor>
</mujoco>
"""
_BALL, _ARM = 2, [3, 4, 5, 6, 7]
_PLAYER = 'document.querySelector(".result:not([hidden])").player'


def _check(mjm, **options):
  request = checking.Request(replay=True, **options)
  return checking.Job(mjm, request).check('native32')


@functools.cache
def _differing():
  """The backend's ball is 5 mm larger."""
  mjm = mujoco.MjModel.from_xml_string(_SCENE)
  variant = fixture.variant(mjm, 'geom_size', (_BALL, 0), shift=0.005)
  return _check(mjm, backend_model=variant)


def _again(result, evaluate=None, **changes):
  """Returns the result with other details, and MuJoCo as the backend."""
  engine = evaluator.installed(result._detail.mjm)
  detail = dataclasses.replace(result._detail, **changes)
  return replay.attach(
    dataclasses.replace(result, _detail=detail),
    evaluate or functools.partial(pipeline.whole, engine, detail.mjm),
  )


def _render(*found, compared=None):
  return html.render(
    envelope.Report({'mujoco': mujoco.__version__}, found), compared
  )


class PageTest(absltest.TestCase):
  @classmethod
  def setUpClass(cls):
    cls.browser = browser.Browser()
    cls.addClassCleanup(cls.browser.close)

  def tearDown(self):
    self.assertEmpty(self.browser.errors)
    requests = [u for u in self.browser.requests if not u.startswith('data:')]
    self.assertLen(requests, 1)  # the page itself

  def open(self, *found, compared=None):
    page = self.create_tempfile('page.html', _render(*found, compared=compared))
    self.browser.open(page.full_path)

  def text(self, selector):
    selector = json.dumps(f'.result:not([hidden]) {selector}')
    return self.browser.run(f'document.querySelector({selector}).textContent')

  def traces(self):
    drawn = f'{_PLAYER}.drawn.then(() => {_PLAYER}.part("view").data)'
    return {trace['name']: trace for trace in self.browser.run(drawn)}

  def test_scrubber_moves_the_scene_and_colours_what_has_parted(self):
    self.open(_differing())
    before, picture = self.traces(), self.browser.page.screenshot()
    self.assertStartsWith(self.text('.frame'), 'step 0,')
    self.assertLessEqual(max(before['solid']['intensity']), 0.6)
    self.assertNotEmpty(before['ground']['i'])

    self.browser.click('.scrubber', across=0.999)
    after = self.traces()
    last = len(_differing()._detail.tracks['backend']) - 1
    self.assertStartsWith(self.text('.frame'), f'step {last},')
    self.assertRegex(self.text('.distance'), r': [\d.]+ mm, at ')
    self.assertNotEqual(after['solid']['z'], before['solid']['z'])
    self.assertNotEqual(after['ghost']['z'], before['ghost']['z'])
    self.assertNotEqual(self.browser.page.screenshot(), picture)
    # the ball has parted, and the arm has not
    self.assertEqual(after['solid']['intensity'][0], 0.8)
    self.assertLessEqual(after['solid']['intensity'][-1], 0.6)

  def test_jump_shows_the_state_and_names_stay_text(self):
    result = _differing()
    number = [f.field for f in result.findings].index('contact.dist')
    self.open(result)
    self.browser.click(f'[data-finding="{number}"]')
    traces, state = self.traces(), result.findings[number].state
    self.assertEqual(self.text('.frame'), f'state {state}')
    self.assertEqual(set(traces['marked']['intensity']), {1})
    self.assertLess(max(traces['solid']['intensity']), 1)
    for side in '01':
      self.assertNotEmpty(traces[f'contacts{side}']['x'])
      self.assertNotRegex(''.join(traces[f'contacts{side}']['text']), '[<>]')

    self.assertIn(_NAME, self.text('.finding h3'))
    self.assertIn(_NAME, self.text('.chosen'))
    self.assertIsNone(self.browser.run('document.querySelector("img, .mine")'))

  def test_a_click_on_a_plot_seeks_and_play_goes_on_from_there(self):
    self.open(_differing())
    self.browser.click('[data-figure="2"] .nsewdrag', across=0.75)
    self.traces()
    frame = self.browser.run(f'{_PLAYER}.frame')
    self.assertBetween(frame, 70, 80)
    self.browser.run(f'{_PLAYER}.play()')
    self.assertStartsWith(self.text('.frame'), 'step 99,')

  def test_the_camera_stays_where_the_user_put_it(self):
    self.open(_differing())
    self.traces()
    self.browser.click('.view')
    self.browser.page.mouse.wheel(0, 300)
    self.browser.run('new Promise((done) => setTimeout(done, 1000))')
    eye = f'{_PLAYER}.part("view").layout.scene.camera.eye.z'
    heights = []
    for control in ('.scrubber', '.whole'):
      self.browser.click(control)
      self.traces()
      heights.append(self.browser.run(eye))
    self.assertGreater(heights[0], 1.1 * heights[1])

  def test_policy_forbids_requests(self):
    self.open(_differing())
    fetched = 'fetch("data:,x").then(() => "allowed", () => "refused")'
    self.assertEqual(self.browser.run(fetched), 'refused')
    self.assertIn('Content Security Policy', str(self.browser.errors))
    self.browser.errors.clear()

  def test_two_runs_of_which_one_blows_up(self):
    result = _differing()
    run = result._detail.tracks['reference']
    qpos = run['qpos'].copy()
    qpos[50:] = np.nan
    finding = dataclasses.replace(result.findings[0], level=3, state=50)
    result = dataclasses.replace(result, findings=(finding,))
    tracks = {'reference': run, 'backend': run.replace({'qpos': qpos})}
    self.open(_again(result, errors={}, tracks=tracks, runs=('run A', _NAME)))
    self.assertEqual(self.text('.distance'), 'Largest distance: 0 m')
    self.assertEqual(self.text('.chart .legendtext'), _NAME)

    self.browser.click('[data-finding="0"]')
    self.assertEmpty(self.traces()['ghost']['i'])
    self.assertStartsWith(self.text('.frame'), 'step 50,')
    self.assertIn('not a number', self.text('.distance'))

  def test_a_contact_with_a_flex_is_named_and_marks_its_geom(self):
    mjm = mujoco.MjModel.from_xml_path(fixture.case('warp_flex_on_ellipsoid'))
    locus = elements.describe(mjm, 'pair', 1)
    finding = dataclasses.replace(
      _differing().findings[0], element=locus.text, state=0, _locus=locus
    )
    detail = results.Detail(mjm, states_lib.initial(mjm), {}, np.zeros(1, bool))
    result = results.Result('cloth', 'b', 'differs', 1, _detail=detail)
    self.open(_again(result.with_findings((finding,))))
    self.browser.click('[data-finding="0"]')
    traces = self.traces()
    self.assertIn('cushion|flex patch', traces['contacts0']['text'][0])
    self.assertNotEmpty(traces['marked']['i'])

  def test_only_a_stage_that_passed_is_green(self):
    statuses = ('passed', 'follows', 'accepted', 'undecided', 'failed')
    stages = [results.Stage('bias', 1, 0.5, status) for status in statuses]
    self.open(results.Result('m', 'b', 'differs', 1, stages=stages))
    passed, *others = self.browser.run(
      '[...document.querySelectorAll("td span")]'
      '.map((word) => getComputedStyle(word).color)'
    )
    self.assertLen(others, 4)
    self.assertNotIn(passed, others)

  def test_several_results_and_a_sweep(self):
    points = [overview.Point(_NAME, 2, y, True) for y in (1e-3, np.nan)]
    compared = overview.Overview(
      overview.Table(['options'], [[_NAME]]),
      overview.Plot('a', 'b', points),
      [_NAME, 'b', 'c'],
    )
    refused = results.Result(_NAME, 'mjx', results.INCONCLUSIVE, reason=_NAME)
    single = _check(_differing()._detail.mjm, steps=1)
    self.open(refused, single, _differing(), compared=compared)
    self.assertStartsWith(self.text('h1'), 'differs')
    for selector in ('td', '.textpoint text'):
      found = f'document.querySelector("{selector}").textContent'
      self.assertEqual(self.browser.run(found), _NAME)

    self.browser.click('[data-result="0"]')
    self.assertEqual(self.text('.reason'), _NAME)
    self.browser.click('[data-result="1"]')
    self.assertNotEmpty(self.traces()['solid']['i'])
    self.assertEqual(self.text('.frame'), 'state 0')
    self.assertIsNone(self.browser.run('document.querySelector("img, .mine")'))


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

  def test_a_thinned_clip_keeps_the_findings_states(self):
    result = _differing()
    clip = result._detail.replay.clips[1].thinned(2)
    wanted = {0, result.states - 1, *(f.state for f in result.findings)}
    self.assertCountEqual(clip.index.tolist(), wanted)

  def test_a_rollouts_finding_shows_both_engines_in_its_state(self):
    result = _differing()
    finding = dataclasses.replace(result.findings[0], level=3, state=7)
    result = _again(dataclasses.replace(result, findings=(finding,)))
    clip = result._detail.replay.clips[-1]
    self.assertEqual(clip.kind, replay.place(result, finding))
    self.assertEqual(clip.index.tolist(), [7])
    for side in clip.sides:
      ball = finding._samples['qpos'][0, :3]
      np.testing.assert_allclose(side.pos[0, _BALL], ball)

  def test_a_backend_that_gives_nothing_is_posed_by_mujoco(self):
    self.assertTrue(_differing()._detail.replay.own_poses)
    refuse = mock.Mock(side_effect=errors.InconclusiveError)
    result = _again(_differing(), refuse)
    side = result._detail.replay.clips[0].sides[1]
    ball = result._detail.tracks['backend']['qpos'][:, :3]
    np.testing.assert_allclose(side.pos[:, _BALL], ball)
    self.assertEqual(set(side.ncon), {-1})
    self.assertIn('gave no poses', _render(result))

  def test_without_plotly_the_text_remains(self):
    with mock.patch.dict(sys.modules, plotly=None):
      page = _render(_differing())
    self.assertIn('contact.dist', page)
    self.assertIn('pip install plotly', page)

  def test_an_element_is_shown_by_its_bodys_visible_geoms(self):
    mjm = _differing()._detail.mjm
    for kind, index in dict(joint=1, tendon=0, actuator=0, sensor=0).items():
      element = elements.Element('', kind, (index,))
      self.assertEqual(visible.of(mjm, element), _ARM, kind)

  def test_primitives_fill_their_bounding_boxes(self):
    mjm = _differing()._detail.mjm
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
