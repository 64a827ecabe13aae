"""Aligns real robots, and checks each one's settings at other seeds.

Usage: python -m tests.align_survey [--jobs=N] [--out=FOLDER] [ROBOT...]
"""

import concurrent.futures
import multiprocessing
import os
import pathlib
import time
import traceback
from typing import NamedTuple

from absl import app
from absl import flags

import mujoco_parity
from mujoco_parity import progress
from mujoco_parity.io import models
from tests import robots

_BACKEND = flags.DEFINE_string('backend', 'warp', 'The backend.')
_DEVICE = flags.DEFINE_string('device', None, 'As for check.')
_MAX_EFFECT = flags.DEFINE_float('max_effect', 1e-3, 'As for check.')
_JOBS = flags.DEFINE_integer('jobs', 1, 'Robots at once, each in a process.')
_OUT = flags.DEFINE_string('out', None, 'A folder for the JSON of each report.')
_LIST = flags.DEFINE_bool('list', False, 'Only name the installed robots.')

_OTHER_SEEDS = (1, 2, 3)


class _Outcome(NamedTuple):
  lines: list[str]
  explained: bool = False  # no finding lacks both a cause and needs
  holds: bool = False  # the settings match at each of the other seeds


def _finding(finding):
  cause = finding.cause.id if finding.cause else 'NO CAUSE'
  effect = finding.largest_effect
  return (
    f'{finding.field} of {finding.element} in {finding.failing_states} states, '
    f'effect {"none" if effect is None else f"{effect:.2g}"}: {cause}, '
    f'needs {list(finding.needs) or "NOTHING"}'
  )


def _first_check(name, result):
  yield f'{name}: {result.verdict} as it is, on {result.device}'
  if result.reason:
    yield f'  {result.reason}'
  for finding in result.findings:
    if not (finding.cause and finding.needs):
      yield f'  {_finding(finding)}'


def _alignment(result, seconds):
  found = result.extra['alignment']
  step, shift = found['step_time'], found['shift']
  yield (
    f'  align: {result.verdict} under {list(found["overrides"])}, '
    f'{found["checks"]} checks in {seconds:.0f} s'
  )
  if result.reason:
    yield f'    {result.reason}'
  if step and step['before'] and step['after']:
    yield f'    step time {step["after"] / step["before"]:.2f} times'
  if shift:
    yield (
      f"    MuJoCo's next qvel moves by {shift['median_qvel']:.2g} at the "
      f'median, {shift["largest_qvel"]:.2g} at most'
    )
  for left in found['remaining']:
    if not left['accepted']:
      yield f'    remains: {left}'


def _survey(name, options, max_effect, out):
  """Runs in a process of its own."""
  progress.LOGGER.propagate = False

  def kept(report, part):
    if out:
      pathlib.Path(out, f'{name}.{part}.json').write_text(report.to_json())
    return report.results[0]

  with models.quiet():
    mjm = robots.scene(name).compile()
  first = kept(mujoco_parity.check(mjm, **options), 'first')
  lines = list(_first_check(name, first))
  options, began = {**options, 'max_effect': max_effect}, time.monotonic()
  aligned = kept(mujoco_parity.align(mjm, **options), 'align')
  lines += _alignment(aligned, time.monotonic() - began)

  options['override'] = aligned.extra['alignment']['overrides']
  verdicts = []
  for seed in _OTHER_SEEDS:
    result = kept(mujoco_parity.check(mjm, seed=seed, **options), seed)
    verdicts.append(result.verdict)
    lines.append(f'  seed {seed}: {result.verdict} {result.reason or ""}')
    lines += [f'    {_finding(f)}' for f in result.findings if not f.accepted]
  explained = all(each.cause or each.needs for each in first.findings)
  return _Outcome(lines, explained, set(verdicts) == {'match'})


def _in_a_process(name):
  options = {'backend': _BACKEND.value, 'device': _DEVICE.value}
  # not forked: neither CUDA nor JAX survives that
  context = multiprocessing.get_context('spawn')
  with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
    work = pool.submit(_survey, name, options, _MAX_EFFECT.value, _OUT.value)
    try:
      outcome = work.result()
    except Exception:  # one robot's crash must not lose the others
      outcome = _Outcome([f'{name}: FAILED', traceback.format_exc()])
  print('\n'.join(outcome.lines), flush=True)
  return outcome


def main(arguments):
  names = arguments[1:] or robots.installed()
  if _LIST.value:
    print('\n'.join(names))
    return
  if _OUT.value:
    os.makedirs(_OUT.value, exist_ok=True)
  threads = max(len(os.sched_getaffinity(0)) // _JOBS.value, 1)
  os.environ.setdefault('MUJOCO_PARITY_THREADS', str(threads))
  with concurrent.futures.ThreadPoolExecutor(_JOBS.value) as pool:
    outcomes = dict(zip(names, pool.map(_in_a_process, names), strict=True))
  for field, claim in (
    ('explained', 'have a cause or needs for every finding'),
    ('holds', f'match at the seeds {_OTHER_SEEDS} under their settings'),
  ):
    others = [n for n, each in outcomes.items() if not getattr(each, field)]
    count = f'{len(names) - len(others)} of {len(names)} robots'
    print(f'{count} {claim}; not: {", ".join(others) or "none"}')


if __name__ == '__main__':
  app.run(main)
