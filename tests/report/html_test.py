"""The page of `check`, in headless Chromium."""

import dataclasses
import functools
from unittest import mock

from absl.testing import absltest
from absl.testing import parameterized
import mujoco
import numpy as np

import mujoco_parity
from mujoco_parity.core import batch
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.report import document
from mujoco_parity.report import findings
from mujoco_parity.report.html import contacts
from mujoco_parity.report.html import error_charts
from mujoco_parity.report.html import page as html
from tests import browser
from tests import fixture
from tests import replays
from tests import tiers

_CANVAS = '.result:not([hidden]) canvas'
_STATES, _STAGES, _ROLLOUT = (
  f'figure:has(h3:text-is("{title}")) .chart'
  for title in ('One step at a time', 'Error by stage', 'The rollout')
)
# neighbours, both ends, and states that even spacing would skip
_SPIKES = [0, 1, 2, 77, 78, *range(101, 1150, 71), 1199]


def _number(result, field):
  return [each.field for each in result.findings].index(field)


@functools.cache
def _spiky():
  """Returns a result with more states than a page keeps, and 21 spikes."""
  result = replays.differing()
  states = result.detail.states.take(np.arange(1200) % result.states)
  rng = np.random.default_rng(0)
  errors = {s: rng.uniform(0.01, 0.5, 1200) for s in ('bias', 'integrator')}
  for n, state in enumerate(_SPIKES):
    errors['integrator' if n % 2 else 'bias'][state] = 10 ** (1 + n % 5)
  ambiguous = np.arange(1200) % 7 == 5
  found = tuple(
    results.Finding(1, stage, 'qacc', 'dof', None, rows[0], len(rows), 0, 1, 9)
    .at(failing=np.array(rows))
    for stage, rows in (('bias', _SPIKES[::2]), ('integrator', _SPIKES[1::2]))
  )  # fmt: skip
  bare = dataclasses.replace(result, findings=found)
  return replays.again(bare, states=states, errors=errors, ambiguous=ambiguous)


class _Case(browser.TestCase):
  def show(self, *found):
    self.open(replays.render(*found))

  def drawn(self):
    """Returns the ids of the geoms in each layer that has any."""
    layers = self.player(
      'Object.entries(p.view.drawn).map(([name, {items}]) => '
      '[name, items.map(({geom}) => geom.id)])'
    )
    return {name: geoms for name, geoms in layers if geoms}

  def shades(self, condition):
    """Returns in how many shades the view has pixels of some kind."""
    return self.player(
      '{const {canvas} = p.view, found = new Set(), {data} = canvas'
      '.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);'
      'for (let n = 0; n < data.length; n += 4) {'
      'const [r, g, b, a] = data.subarray(n, n + 4);'
      f'if (a > 100 && {condition}) found.add(g);'
      '} return found.size}'
    )


class FindingTest(_Case):
  def setUp(self):
    super().setUp()
    # plotly takes most of a page's time
    self.enter_context(mock.patch.object(error_charts, 'of', return_value=()))

  def test_a_pair_is_in_two_colours_beside_its_numbers(self):
    result = replays.differing()
    number = _number(result, 'contact.dist')
    finding = result.findings[number]
    self.show(result)
    self.browser.click(f'[data-finding="{number}"]')
    self.assertEqual(self.text('.frame'), f'state {finding.state}')
    self.assertEqual(self.drawn()['faint'], replays.ARM)
    self.browser.click('.rest')
    drawn, other = self.drawn(), finding.where.locus.ids[0]
    drawn.pop('ghost')
    self.assertEqual(drawn, {'first': [replays.BALL], 'second': [other]})
    self.assertGreater(self.shades('r > 1.3 * g && g > 2 * b'), 40)
    self.assertGreater(self.shades('g > r + 50 && g > b'), 3)
    self.assertIn(findings.title(finding), self.text('.chosen'))
    self.assertIn(replays.NAME, self.text('.legend'))

  def test_pointing_at_a_contact_inside_a_geom_names_it(self):
    result = replays.differing()
    number = _number(result, 'contact.dist')
    self.show(result)
    self.browser.click(f'[data-finding="{number}"]')
    markers = self.player('p.view.markers')
    finding = result.findings[number]
    for side, dist in enumerate((finding.reference, finding.value)):
      marker = min(markers, key=lambda m, d=dist: abs(m['dist'] - d))
      self.assertEqual(marker['side'], side)
      self.browser.page.mouse.move(*self.browser.point(_CANVAS, *marker['at']))
      engine, pair = ('MuJoCo', 'native32')[side], finding.element[6:]
      size = f'{1e3 * dist:.3g} mm' if dist <= -1e-3 else f'{1e6 * dist:.3g} µm'
      line = f'{engine} {pair}, dist {size}'
      self.assertIn(line, self.texts('.tip p'))
    self.browser.page.mouse.move(*self.browser.point(_CANVAS, 5, 5))
    self.assertEmpty(self.texts('.tip'))

  def test_a_tangent_that_differs_is_drawn_and_a_zoom_keeps_its_contact(self):
    mjm = mujoco.MjModel.from_xml_string(
      '<mujoco><worldbody><geom type="plane" size="1 1 1"/><body pos="0 0 .2">'
      '<freejoint/><geom type="capsule" size=".02 .19"/></body></worldbody>'
      '</mujoco>'
    )
    engine = evaluator.installed(mjm)
    result = replays.at_rest(mjm, replays.finding_of(mjm, 0, 1))

    def turned(states, step):
      record = pipeline.whole(engine, mjm, states, step)
      frames = record.contacts[..., batch.CONTACT['frame']]
      frames[..., 3:6] = (frames[..., 3:6] + frames[..., 6:]) / np.sqrt(2)
      return record

    self.show(replays.again(result, turned), replays.again(result))
    twisted = 'p.view.markers.map(({twisted}) => twisted)'
    self.assertEqual(self.player(twisted), [True, True])
    self.assertIn('tangents, which are up to 45°', self.text('.counts'))
    self.player('p.view.zoom(50)')
    self.browser.settle()
    size = self.player(
      '[p.view.canvas.clientWidth, p.view.canvas.clientHeight]'
    )
    for marker in self.player('p.view.markers'):
      np.testing.assert_allclose(marker['at'], np.divide(size, 2), rtol=0.99)
    self.browser.click('[data-result="1"]')
    self.assertEqual(self.player(twisted), [False, False])

  @tiers.scheduled
  def test_a_jump_resets_the_view_and_the_scrubber_keeps_it(self):
    self.show(replays.differing())
    self.browser.click('[data-finding]')
    first, mouse = (
      self.player('[p.view.aim, p.state().shows]'),
      self.browser.page.mouse,
    )
    mouse.move(*self.browser.point(_CANVAS, 100, 100))
    mouse.down()
    mouse.move(*self.browser.point(_CANVAS, 200, 150))
    mouse.up()
    for control in ('.nearer', '.xray'):
      self.browser.click(control)
    for name, value in self.player('p.view.aim').items():
      self.assertNotEqual(value, first[0][name])
    self.browser.click('[data-finding]')
    self.assertEqual(self.player('[p.view.aim, p.state().shows]'), first)

    for control in ('.whole', '.nearer', '.scrubber'):
      self.browser.click(control)
    self.assertGreater(self.player('p.view.aim.zoom'), 1)
    self.assertEmpty(self.texts('.chosen'))

  @tiers.scheduled
  def test_a_contact_with_a_flex_is_named_and_marks_its_geom(self):
    mjm = mujoco.MjModel.from_xml_path(fixture.case('warp_flex_on_ellipsoid'))
    finding = replays.finding_of(mjm, 0, 1)
    self.show(replays.again(replays.at_rest(mjm, finding)))
    self.assertEqual(self.text('.pairs td'), 'cushion|flex patch')
    self.assertEqual(self.drawn()['first'], [0])

  @parameterized.parameters(20, contacts.MOST + 40)
  def test_many_contacts_show_only_the_difference_that_is_there(self, balls):
    mjm = replays.crowd(balls)
    engine = evaluator.installed(mjm)

    def evaluate(states, step):
      """Loses one contact, and would cut a list by depth at its other end."""
      record = pipeline.whole(engine, mjm, states, step)
      record.contacts[..., 3] = record.contacts[:, ::-1, 3].copy()
      kept = record.contacts[0, :, 1] != 8
      return record.replace(contacts=record.contacts[:, kept])

    result = replays.at_rest(mjm, replays.finding_of(mjm, 0, 4))
    self.show(replays.again(result, evaluate))
    names = 'p.view.markers.map(({side, name}) => [side, name])'
    self.assertEqual(self.player(names), [[n, 'floor|ball3'] for n in (0, 1)])

    self.browser.click('.whole')
    markers = self.player(names)
    ours, theirs = ({n for s, n in markers if s == side} for side in (0, 1))
    self.assertLen(ours, min(balls, contacts.MOST + 1))
    self.assertEqual(ours ^ theirs, {'floor|ball7'})
    self.assertEqual(self.texts('.unequal td:first-child'), ['floor|ball7'])
    counts = self.text('.counts')
    self.assertIn(f'MuJoCo {balls}, other {balls - 1}', counts)
    self.assertEqual('Drawn' in counts, balls > contacts.MOST)


class PlotTest(_Case):
  def place(self, chart, x, y):
    """Returns where in the window a plot has these values."""
    pixels = self.browser.page.locator(chart).evaluate(
      '({_fullLayout: {xaxis, yaxis}}, [x, y]) => '
      '[xaxis._offset + xaxis.d2p(x), yaxis._offset + yaxis.d2p(y)]',
      [x, y],
    )
    return self.browser.point(chart, *pixels)

  def click(self, chart, x, y):
    self.player('p.part("frame").textContent = ""')
    place = self.place(chart, x, y)
    # Plotly clicks the point whose tooltip shows, and updates that every 50 ms.
    # This timer of the page runs after Plotly's own, however busy it is.
    self.browser.page.mouse.move(*place)
    self.browser.run('new Promise((done) => setTimeout(done, 60))')
    self.browser.page.mouse.click(*place)
    self.browser.page.locator('.frame:not(:empty)').wait_for()
    return self.text('.frame')

  def test_a_click_on_a_spike_opens_that_state_on_a_phone(self):
    self.browser.page.set_viewport_size(browser.NARROW)
    self.show(_spiky())
    self.assertLen(_SPIKES, 21)
    for n in (1, 3, 4, 20):
      state = _SPIKES[n]
      frame = self.click(_STATES, state, 10 ** (1 + n % 5))
      self.assertEqual(frame, f'state {state} (250 of 1200 kept)')
      self.assertIn('integrator' if n % 2 else 'bias', self.text('.remark'))
    self.assertLen(self.texts('.marks .over'), 21)
    self.assertIn('differs: 21 states', self.texts('.legendtext'))

  @tiers.scheduled
  def test_a_click_on_a_stem_or_a_stage_opens_that_state(self):
    self.show(_spiky())
    self.assertStartsWith(self.click(_STATES, 243, 8), 'state 243 ')
    self.assertStartsWith(self.click(_STAGES, 314, 'bias'), 'state 314 ')

  @tiers.scheduled
  def test_only_an_ambiguous_state_is_called_so(self):
    self.show(_spiky())
    for n in (5, 7, 8):  # the second is ambiguous
      state = _SPIKES[n]
      self.browser.page.mouse.move(
        *self.place(_STATES, state, 10 ** (1 + n % 5))
      )
      tip = self.browser.page.locator('.hovertext', has_text=f'state {state}')
      self.assertEqual('ambiguous' in tip.text_content(), n == 7)

  def test_all_marks_of_the_parting_are_at_the_terminals_horizon(self):
    result = replays.differing()
    step = result.rollout.backend_horizon
    self.assertBetween(step, 1, 90)
    self.show(result)
    self.assertStartsWith(self.click(_ROLLOUT, 0, 1e-5), 'step 0,')
    self.assertIn(f'for {step} of 100 steps', self.text('.marked'))
    chart = self.browser.page.locator(_ROLLOUT)
    self.assertEqual(chart.evaluate('(c) => c.layout.shapes[1].x0'), step)
    distances = chart.evaluate('(c) => c.data[1].y')
    self.assertEqual(np.argmax(np.array(distances) > 1e-3), step + 1)
    left = self.player('parseFloat(p.part("after").style.left)')
    self.assertAlmostEqual(left, 100 * step / 99, 3)

    red = 'r > 2 * g && g > b'
    self.browser.click('.parting')
    self.assertStartsWith(self.text('.frame'), f'step {step},')
    self.assertEqual(self.shades(red), 0)
    self.browser.page.locator('.scrubber').press('ArrowRight')
    self.browser.settle()
    self.assertGreater(self.shades(red), 0)
    self.browser.click('.scrubber', across=0.95)
    self.player('p.play()')
    self.assertStartsWith(self.text('.frame'), 'step 99,')


class PageTest(_Case):
  @tiers.scheduled
  def test_the_wheel_scrolls_the_page_and_zooms_only_with_ctrl(self):
    self.show(replays.differing())
    page = self.browser.page
    for selector in (_CANVAS, _STATES):
      page.mouse.move(*self.browser.point(selector, 200, 100))
      top = self.browser.run('scrollY')
      page.mouse.wheel(0, 40)
      page.wait_for_function(f'() => scrollY >= {top} + 39')
    self.assertEqual(self.player('p.view.aim.zoom'), 1)
    page.mouse.move(*self.browser.point(_CANVAS, 200, 100))
    page.keyboard.down('Control')
    page.mouse.wheel(0, -40)
    page.keyboard.up('Control')
    page.wait_for_function(f'() => {browser.PLAYER}.view.aim.zoom > 1')

  def test_policy_forbids_requests(self):
    self.show(replays.differing())
    fetched = 'fetch("data:,x").then(() => "allowed", () => "refused")'
    self.assertEqual(self.browser.run(fetched), 'refused')
    self.assertIn('Content Security Policy', str(self.browser.errors))
    self.browser.errors.clear()

  @tiers.scheduled
  def test_two_runs_of_which_one_blows_up(self):
    result = replays.differing()
    run = result.detail.tracks['reference']
    qpos = run['qpos'].copy()
    qpos[50:] = np.nan
    finding = dataclasses.replace(result.findings[0], level=3, state=49)
    result = dataclasses.replace(result, findings=(finding,), rollout=None)
    tracks = {'reference': run, 'backend': run.replace({'qpos': qpos})}
    runs = 'run A', replays.NAME
    self.show(replays.again(result, errors={}, tracks=tracks, runs=runs))
    self.assertEqual(self.text('.remark'), 'qpos is the same.')
    self.assertEqual(self.text('.chart .legendtext'), replays.NAME)

    self.browser.click('.scrubber', across=0.9)
    self.assertNotIn('ghost', self.drawn())
    self.assertIn('not finite', self.text('.remark'))
    self.assertIn('has no pose', self.text('.distance'))

  def test_only_a_stage_that_passed_is_green(self):
    statuses = ('passed', 'follows', 'accepted', 'undecided', 'failed')
    stages = [results.Stage('bias', 1, 0.5, status) for status in statuses]
    self.show(results.Result('m', 'b', 'differs', 1, stages=stages))
    passed, *others = self.browser.run(
      '[...document.querySelectorAll("td span")]'
      '.map((word) => getComputedStyle(word).color)'
    )
    self.assertLen(others, 4)
    self.assertNotIn(passed, others)

  def test_two_tracks_play_side_by_side_and_one_may_end_early(self):
    leg, other = replays.feet_only(), replays.differing().detail
    states = states_lib.initial(leg).repeat(3)
    states = states.replace({'time': [[0], [0.05], [0.1]]})
    tracks = [
      document.Track(replays.NAME, leg, states),
      document.Track('other', other.mjm, other.tracks['reference']),
    ]
    motion = document.Motion('Episodes', '', tracks)
    blocks = [motion, motion._replace(overlaid=True)]
    self.open(html.render(document.Document('match', 'two', blocks), {}))
    both = f'{replays.NAME}; in blue: other'
    self.assertEqual(self.texts('.name'), [replays.NAME, 'other', both])
    ghosts = 'MOTIONS[1].views[0].drawn.ghost.items.map(({geom}) => geom.id)'
    self.assertEqual(self.browser.run(ghosts), [replays.BALL, *replays.ARM])
    solids = 'MOTIONS[0].views[0].drawn.solid.items.map(({geom}) => geom.id)'
    self.assertEqual(self.browser.run(solids), [1, -1, -2, -3])
    self.browser.click('.scrubber', across=0.9)
    self.browser.run('MOTIONS[0].redraw()')
    ended = f'{replays.NAME}, ended at 0.10 s'
    self.assertEqual(self.texts('.name'), [ended, 'other', both])
    self.assert_reads_narrow_and_dark()

  def test_a_notebook_shows_the_page_in_a_frame(self):
    frame = mujoco_parity.Report({}, (replays.differing(),))._repr_html_()
    self.open(f'<meta charset="utf-8"><link rel="icon" href="data:,">{frame}')
    inner = self.browser.page.frame_locator('iframe')
    shown = inner.locator('.frame:not(:empty)')
    self.assertStartsWith(shown.text_content(), 'state ')

  def test_several_results(self):
    name, differing = replays.NAME, replays.differing()
    refused = results.Result(name, 'mjx', results.INCONCLUSIVE, reason=name)
    matching = replays.check(differing.detail.mjm, steps=1)
    self.show(refused, dataclasses.replace(matching, model='sound'), differing)
    self.assertStartsWith(self.text('.result h1'), 'differs')
    self.assert_reads_narrow_and_dark()
    self.browser.click('[data-result="0"]')
    self.assertEqual(self.text('.result > p'), name)
    self.browser.click('[data-result="1"]')
    self.assertEqual(self.drawn()['solid'], [replays.BALL, *replays.ARM])
    self.assertEqual(self.text('.frame'), 'state 0')


if __name__ == '__main__':
  absltest.main()
