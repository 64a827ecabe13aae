"""Writes the entries of the known faults into docs/faults.md.

    python tests/faults_page.py

What stands above the marker is written by hand.
"""

import pathlib

from mujoco_parity.commands.faults import result
from mujoco_parity.engines import installs
from mujoco_parity.explain.faults import entries

PAGE = pathlib.Path(__file__).resolve().parents[1] / 'docs' / 'faults.md'
_MARKER = '<!-- The rest is written by tests/faults_page.py. -->\n'
_NEWEST = installs.text(installs.NEWEST)


def _is_live(fault):
  return fault.counts and _NEWEST in fault.shown


def _is_mended(fault):
  return fault.counts and _NEWEST not in fault.shown


def _releases(fault):
  text = ', '.join(fault.shown)
  if fault.absent:
    text += f'; not {", ".join(fault.absent)}'
  if fault.mended:
    text += f'; by its source, mended in {fault.mended}'
  return text


def _link(address):
  *_, repository, _, number = address.split('/')
  return f'[{repository} {number}]({address})'


def _row(fault):
  why = f'{fault.mechanism} See `{fault.source}`.'
  if fault.documented:
    why += f' {fault.documented}'
  if fault.upstream:
    why += f' Upstream: {", ".join(map(_link, fault.upstream))}.'
  name = f'`{fault.id}`'
  if fault.cause_id != fault.id:
    name += f' (cause `{fault.cause}`)' if fault.cause else ' †'
  cells = (
    name,
    f'**{fault.symptom}** {why}',
    fault.remedy,
    result.who_is_wrong(fault),
    _releases(fault),
  )
  return f'| {" | ".join(cells)} |'


def _tables(level, faults):
  for title in dict.fromkeys(each.engine.title for each in faults):
    yield from (f'{level} {title}', '')
    yield '| id | what happens, and why | a way around it | wrong | releases |'
    yield '|---|---|---|---|---|'
    yield from (_row(each) for each in faults if each.engine.title == title)
    yield ''


def _lines():
  faults = sorted(entries.everything(), key=lambda f: f.backend, reverse=True)
  live = list(filter(_is_live, faults))
  wrong = list(map(result.who_is_wrong, live))
  shares = (f'{wrong.count(each)} of {each}' for each in dict.fromkeys(wrong))
  named = sum(bool(each.cause_id) for each in live)
  yield from ('', f'## Live in {_NEWEST}', '')
  yield (
    f'There are {len(live)} faults: {", ".join(shares)}. `check` has a cause '
    f'for {named} of them.'
  )
  yield ''
  yield from _tables('###', live)
  yield from ('## Mended', '')
  yield from _tables('### Mended in', list(filter(_is_mended, faults)))
  yield from ('## Listed apart', '')
  yield 'These do not count: upstream documents them, or no engine is wrong.'
  yield ''
  yield from _tables('### Differences of', [f for f in faults if not f.counts])


def text():
  """Returns what the page should hold."""
  head, _ = PAGE.read_text('utf-8').split(_MARKER)
  return head + _MARKER + '\n'.join(_lines())


if __name__ == '__main__':
  PAGE.write_text(text(), 'utf-8')
