"""The pages of the other commands, in headless Chromium."""

import itertools
import json
import os
import pathlib
from unittest import mock

from absl.testing import absltest
import mujoco
import numpy as np

from mujoco_parity.commands.align import run as align
from mujoco_parity.commands.hunt.generator import plan
from mujoco_parity.commands.hunt.generator.recipes import Recipe
from mujoco_parity.engines import registry
from mujoco_parity.engines.native import installed
from mujoco_parity.tasks import choosing
from tests import browser
from tests import cpu
from tests import fixture
from tests import hunting
from tests import releases
from tests import replays
from tests import walking

_ARM = fixture.EXAMPLES / 'arm.xml'
_FALL = """<mujoco><worldbody>
<body><freejoint/><geom size=".1"/></body>
</worldbody></mujoco>"""


class _Scattering(installed.Backend):
  """Its forces have noise from step 7 on, unless it is told not to."""

  EXTRA = ('deterministic',)
  rng = np.random.default_rng(0)

  def start(self, states):
    run = super().start(states)
    step, count = run.step, itertools.count()

    def noisy(steps=1):
      on = next(count) >= 7 and 'deterministic' not in self.options.extra
      noise = self.rng.normal(0, 1e-2 * on, states['qvel'].shape)
      run.write({'qfrc_applied': noise})
      step(steps)

    run.step = noisy
    return run


class _Warm(cpu.Backend):
  """Its qacc is wrong while the solver is warm started."""

  def change_record(self, record):
    if not self.mjm.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_WARMSTART:
      record.arrays['qacc'] += 1


class PagesTest(browser.TestCase):
  def setUp(self):
    super().setUp()
    self.folder = pathlib.Path(self.create_tempdir().full_path)

  def command(self, *arguments, code):
    """Opens a command's page, and returns its results as JSON has them."""
    page, report = self.folder / 'page.html', self.folder / 'report.json'
    done = fixture.cli(*arguments, f'--html={page}', f'--json={report}')
    self.assertEqual(done.code, code, done.out + done.err)
    self.browser.open(page)
    return json.loads(report.read_text())['results']

  def rows(self):
    """Returns the cells of the first table."""
    return self.browser.run(
      '[...document.querySelector("table").rows].slice(1)'
      '.map((row) => [...row.cells].map((cell) => cell.textContent))'
    )

  def traces(self, number):
    found = self.browser.run(f'DATA.figures[{number}].data')
    return {each['name']: each for each in found if 'xaxis' not in each}

  def determinism(self, code):
    flags = '--backend=mujoco', '--steps=20', '--rounds=1'
    return self.command('determinism', _ARM, *flags, code=code)[0]

  def test_determinism_is_no_parity_match_and_has_its_cost(self):
    (mode,) = self.determinism(0)['extra']['modes']
    self.assertEqual(self.texts('.badge'), ['repeats'])
    self.assertIn('with itself', self.text('.result'))
    ((_, runs, worlds, cost, _),) = self.rows()
    self.assertEqual({runs, worlds}, {'bitwise identical'})
    self.assertAlmostEqual(float(cost) / mode['cost']['seconds'], 1e3, -2)
    self.assert_reads_narrow_and_dark()

  def test_determinism_shows_where_the_runs_part_and_the_cure(self):
    with mock.patch.object(installed, 'Backend', _Scattering):
      self.determinism(1)
    self.assertEqual(self.texts('.badge'), ['does not repeat'])
    default, cured = self.rows()
    self.assertStartsWith(default[1], 'part at step 7,')
    self.assertEqual(cured[1], 'bitwise identical')
    self.assertRegex(cured[3], r'\([\d.]+x\)')
    self.assertIn('in one run', self.text('.chosen'))
    self.assertIn('deterministic=true', self.text('.remedy'))
    self.assertStartsWith(self.text('.frame'), 'step 7,')
    self.assertIn('they part in step 7', self.texts('.legendtext'))
    self.assert_reads_narrow_and_dark()

  def assert_labels_are_apart(self, count):
    boxes = self.browser.run(
      '[...document.querySelectorAll(".annotation-text")]'
      '.map((label) => label.getBoundingClientRect().toJSON())'
    )
    self.assertLen(boxes, count)
    for one, other in itertools.permutations(boxes, 2):
      across = one['left'] < other['right'] and other['left'] < one['right']
      down = one['top'] < other['bottom'] and other['top'] < one['bottom']
      self.assertFalse(across and down)

  def test_sweep_has_a_legend_and_labels_that_do_not_overlap(self):
    # in free fall the iterations change nothing, so points lie on one another
    (model := self.folder / 'fall.xml').write_text(_FALL)
    found = self.command(
      *('sweep', model, '--backend=mujoco', '--duration=0.2', '--rounds=1'),
      '--vary=opt.timestep=0.001,0.02',
      '--vary=opt.iterations=50,60,70',
      '--max_error=0.005',
      code=0,
    )
    legend = self.texts('.legendtext')
    self.assertContainsSubset(['fastest faithful', 'not faithful'], legend)
    fastest = [each['extra']['fastest_faithful'] for each in found].index(True)
    (label,) = self.traces(0)['fastest faithful']['hovertext']
    self.assertStartsWith(label, f'row {fastest + 1}:')
    self.assertEqual(self.text('td.current'), f'{fastest + 1}')
    self.assert_labels_are_apart(6)
    self.assert_reads_narrow_and_dark()
    self.assert_labels_are_apart(6)
    self.browser.click('[data-result="5"]')
    self.assertIn('row 6, mujoco', self.text('.result h1'))

  def test_policy_draws_each_engines_distribution(self):
    variant, user = self.folder / 'strong.mjb', self.folder / 'user.py'
    strong = fixture.variant(walking.model(), 'actuator_gainprm', scale=2)
    mujoco.mj_saveModel(strong, str(variant))
    user.write_text(
      f'metrics = {{{replays.NAME!r}: lambda worlds: worlds.qpos[:, 2], '
      "'one': lambda worlds: 1 + 0 * worlds.time}"
    )
    with cpu.registered():
      (result,) = self.command(
        *('policy', walking.MODEL, f'--backend={cpu.NAME}'),
        f'--backend_model={variant}',
        f'--policy={walking.FOLDER}/walker.py:Policy',
        f'--metrics={user}:metrics',
        *('--episodes=16', '--steps=25', '--decimation=4', '--margin=1e-3'),
        code=1,
      )
    self.assertEqual(self.text('figure h3'), f'{replays.NAME}: differs')
    metric = result['extra']['policy']['metrics'][replays.NAME]
    for name, key in (('MuJoCo', 'reference'), (cpu.NAME, 'backend')):
      trace = self.traces(0)[name]
      edges, counts = np.array(trace['x'][::2]), trace['y'][1:-1:2]
      self.assertEqual(sum(counts), 16)
      low, high = (
        np.average(e, weights=counts) for e in (edges[:-1], edges[1:])
      )
      self.assertBetween(metric[key], low, high)
    self.assertIn('accounts for the gap', self.text('main'))
    self.assert_reads_narrow_and_dark()

  def test_align_shows_before_and_after(self):
    self.enter_context(mock.patch.object(choosing, '_MOST_POOL', 200))
    self.enter_context(
      mock.patch.multiple(align, _FRESH_SEEDS=1, _FRESH_STATES=20)
    )
    with cpu.registered(_Warm):
      (result,) = self.command(
        *('align', _ARM, f'--backend={cpu.NAME}', '--steps=20', '--levels=1'),
        code=0,
      )
    change, verdicts, findings, *_ = self.rows()
    self.assertEqual(change, ['flag.warmstart', 'enable', 'disable'])
    self.assertEqual(verdicts[1:], ['differs', 'match'])
    self.assertIn('qacc', findings[1])
    self.assertEqual(findings[2], 'none')
    mjcf = '\n'.join(result['extra']['alignment']['mjcf'])
    self.assertEqual(self.text('pre'), mjcf)
    stages = self.traces(0)
    self.assertGreater(max(stages['before']['x']), 1)
    self.assertLess(max(stages['after']['x']), 1)
    self.assert_reads_narrow_and_dark()

  def test_reduce_shows_the_reduced_model_in_3d(self):
    (model := self.folder / 'fall.xml').write_text(_FALL)
    self.enter_context(mock.patch.object(registry, 'script', lambda _: None))
    with cpu.registered(_Warm):
      self.command(
        *('reduce', model, f'--backend={cpu.NAME}', '--steps=1', '--levels=1'),
        f'--out={self.folder}/small.xml',
        code=1,
      )
    self.assertIn('The reduced model has 1 body', self.text('.result'))
    self.assertIn('qacc', self.text('.chosen'))
    self.assert_reads_narrow_and_dark()

  def test_hunt_has_an_index_and_each_findings_model(self):
    class_, out = hunting.CrashingWithWrongSprings, self.folder / 'found'
    family = [Recipe(0, 0, ()), Recipe(0, 1, ('joint: limit',))]
    self.enter_context(mock.patch.object(plan, 'families', lambda _: [family]))
    with hunting.planted(class_):
      (result,) = self.command(
        'hunt', f'--out={out}', f'--backend={hunting.BACKEND}', code=1
      )
    found = result['extra']['hunt']['findings']
    self.assertLen(found, 2)
    rulings = 'the backend is wrong', 'not decided'  # the springs; the crash
    self.assertEqual(
      self.rows(),
      [
        [each['title'], '1', ruling, each['status']]
        for each, ruling in zip(found, rulings, strict=True)
      ],
    )
    for number, each in enumerate(found):
      self.browser.click(f'[data-result="{number}"]')
      self.assertEqual(self.texts('.result h1'), [f'differs {each["title"]}'])
      model = pathlib.Path(each['file']).read_text()
      self.assertEqual(self.text('pre'), model.rstrip('\n'))
    self.assert_reads_narrow_and_dark()

  def test_survey_has_a_row_and_a_part_for_each_model(self):
    (sound := self.folder / 'fall.xml').write_text(_FALL)
    (broken := self.folder / '<b>.xml').write_text(
      '<mujoco><nothing/></mujoco>'
    )
    with hunting.planted(hunting.Sound):
      self.command(
        *('survey', sound, broken, f'--out={self.folder}/reports'),
        *(f'--backend={hunting.BACKEND}', '--steps=8'),
        code=3,
      )
    self.assertCountEqual(
      [row[:2] for row in self.rows()],
      [[str(sound), 'match'], [str(broken), 'inconclusive']],
    )
    self.assert_reads_narrow_and_dark()

  def test_diff_shows_what_two_models_differ_in(self):
    light, heavy = self.folder / 'light.xml', self.folder / 'heavy.xml'
    for path, mass in (light, 1), (heavy, 2):
      body = f'<body name="&lt;b&gt;"><freejoint/><geom mass="{mass}"'
      path.write_text(_FALL.replace('<body><freejoint/><geom', body))
    self.command('diff', light, heavy, code=1)
    self.assertRegex(self.text('body'), r'mass')
    self.assertIn('<b>', self.text('body'))
    self.assert_reads_narrow_and_dark()

  def test_bisect_names_the_change_and_each_verdict(self):
    folder = self.folder.absolute()
    releases.publish(folder, {'3.10.0': {'backend': 1.01}, '3.11.0': {}})
    own = {'PATH': str(folder), 'MUJOCO_PARITY_CACHE': str(folder)}
    with mock.patch.dict(os.environ, own):
      self.command(
        *('bisect', fixture.MODELS / 'damped_pendulum.xml'),
        *('--versions=3.10.0,3.11.0', '--keyframe=0', '--steps=1'),
        *('--levels=1', '--shadow=emulated'),
        code=0,
      )
    self.assertEqual(self.texts('h3'), ['3.10.0 to 3.11.0: match'])
    self.assertEqual(self.texts('td span'), ['differs', 'match'])
    self.assertIn('the backend changed', self.text('.card'))
    self.assert_reads_narrow_and_dark()


if __name__ == '__main__':
  absltest.main()
