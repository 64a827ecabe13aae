"""Runs `check` on the stock tasks of the frameworks that are installed.

Each task has a process of its own. It prints a row of Markdown for each, and
exits with 1 if one ended with neither a verdict nor a reason.
"""

import concurrent.futures
import importlib.util
import json
import pathlib
import subprocess
import sys
import time

from absl import app
from absl import flags

_OUT = flags.DEFINE_string('out', None, 'A folder for reports.', required=True)
_JOBS = flags.DEFINE_integer('jobs', 1, 'How many tasks run at once.')
_LIMIT = flags.DEFINE_integer('limit', 900, 'Seconds for one task.')
_FLAG = flags.DEFINE_multi_string('flag', [], 'A further flag of check.')

_LISTS = {
  'mujoco_playground': 'from mujoco_playground import registry\n'
  'for n in registry.ALL_ENVS: print(f"playground:{n}")',
  'mjlab': 'from mjlab.tasks import registry\n'
  'for n in registry.list_tasks(): print(f"mjlab:{n}")',
}
_BAD_INPUT = 2


def _stock_tasks():
  for module, code in _LISTS.items():
    if importlib.util.find_spec(module):
      printed = subprocess.check_output([sys.executable, '-c', code], text=True)
      lines = printed.splitlines()
      yield from (n for n in lines if n.startswith(('playground:', 'mjlab:')))


def _outcome(task, stem):
  """Returns the verdict, or what stopped the check, and what it says."""
  report = stem.with_suffix('.json')
  report.unlink(missing_ok=True)
  command = [sys.executable, '-m', 'mujoco_parity', 'check', task, *_FLAG.value]
  with stem.with_suffix('.txt').open('w') as log:
    try:
      code = subprocess.call(
        [*command, f'--json={report}'],
        stdout=log,
        stderr=log,
        timeout=_LIMIT.value,
      )
    except subprocess.TimeoutExpired:
      return 'FAILED', f'no answer in {_LIMIT.value} s'
  if not report.exists():
    last = stem.with_suffix('.txt').read_text().strip().rpartition('\n')[2]
    return 'refused' if code == _BAD_INPUT else 'FAILED', last
  (result,) = json.loads(report.read_text())['results']
  causes = [
    (each['cause'] or {}).get('id', f'unexplained {each["field"]}')
    for each in result['findings']
  ]
  warnings = [
    n.split('. ')[0] for n in result['notes'] if n.startswith('warning')
  ]
  said = [*dict.fromkeys(causes), result['reason'], *warnings]
  return result['verdict'], '; '.join(filter(None, said))


def _row(task):
  began = time.monotonic()
  verdict, said = _outcome(
    task, pathlib.Path(_OUT.value, task.replace(':', '_'))
  )
  seconds = time.monotonic() - began
  print(f'| {task} | {verdict} | {seconds:.0f} | {said} |', flush=True)
  return verdict


def main(arguments):
  pathlib.Path(_OUT.value).mkdir(parents=True, exist_ok=True)
  print('| task | verdict | seconds | causes, reason and warnings |')
  print('|---|---|---|---|')
  with concurrent.futures.ThreadPoolExecutor(_JOBS.value) as pool:
    verdicts = list(pool.map(_row, arguments[1:] or _stock_tasks()))
  return int('FAILED' in verdicts)


if __name__ == '__main__':
  app.run(main)
