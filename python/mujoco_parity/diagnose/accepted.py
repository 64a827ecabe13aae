"""The user's list of accepted differences, a TOML file."""

from collections.abc import Sequence
import dataclasses
import json
import math
import os
import re
import tomllib
from typing import Any

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.compare import fields
from mujoco_parity.compare import results

VERSION = 1

_HEADER = f"""\
# Differences that mujoco-parity accepts. Review each reason and bound.
# A bound is the largest |backend - reference| allowed; * matches any text.
version = {VERSION}
"""
_HEADROOM = 1.5  # over what was seen, since devices and versions vary
_KEYS = ('model', 'backend', 'field', 'reason')


@dataclasses.dataclass(frozen=True)
class Entry:
  model: str
  backend: str
  field: str
  elements: tuple[str, ...]
  bound: float
  reason: str

  def applies(self, result: results.Result) -> bool:
    model = result.model.replace(os.sep, '/')
    named = _matches(self.model, model) or _matches(f'*/{self.model}', model)
    return named and _matches(self.backend, result.backend)

  def names(self, finding: results.Finding, element: str) -> bool:
    return _matches(self.field, finding.field) and any(
      _matches(pattern, element) for pattern in self.elements
    )


def _matches(pattern: str, text: str) -> bool:
  # not fnmatch: names may hold brackets
  parts = map(re.escape, pattern.split('*'))
  return re.fullmatch('.*'.join(parts), text, re.DOTALL) is not None


def read(path: files.PathLike) -> list[Entry]:
  try:
    with open(path, encoding='utf-8-sig') as file:
      document = tomllib.loads(file.read())
  except FileNotFoundError:
    raise errors.InputError(
      f'cannot read {path}: no such file; --write_accept writes a first version'
    ) from None
  except (OSError, ValueError) as error:
    raise errors.InputError(
      f'cannot read {path}: {errors.one_line(error)}'
    ) from error
  if document.get('version') != VERSION:
    raise errors.InputError(
      f'{path} has version {document.get("version")}; '
      f'this release reads {VERSION}'
    )
  tables = document.get('accept', [])
  if document.keys() - {'version', 'accept'} or not isinstance(tables, list):
    raise errors.InputError(
      f'{path} may hold only `version` and [[accept]] tables'
    )
  return [
    _entry(f'{path}, entry {i + 1}', table) for i, table in enumerate(tables)
  ]


def _entry(where: str, table: Any) -> Entry:
  keys = [field.name for field in dataclasses.fields(Entry)]
  if not isinstance(table, dict) or table.keys() != set(keys):
    raise errors.InputError(
      f'{where}: needs exactly the keys {", ".join(keys)}'
    )
  for key in _KEYS:
    if not (isinstance(table[key], str) and table[key].strip()):
      raise errors.InputError(
        f'{where}: {key} must be a text that is not empty'
      )
  elements, bound = table['elements'], table['bound']
  if not (
    isinstance(elements, list) and all(isinstance(e, str) for e in elements)
  ):
    raise errors.InputError(f'{where}: elements must be a list of texts')
  if type(bound) not in (int, float) or not 0 <= bound < math.inf:
    raise errors.InputError(
      f'{where}: bound must be a finite number, 0 or more'
    )
  if not any(_matches(table['field'], name) for name in fields.BY_NAME):
    problem = errors.unknown('field', table['field'], fields.BY_NAME)
    raise errors.InputError(f'{where}: {problem}')
  return Entry(**{**table, 'elements': tuple(elements)})


def apply(entries: Sequence[Entry], result: results.Result) -> results.Result:
  """Marks the findings that are within the entries, and notes stale entries."""
  entries = [entry for entry in entries if entry.applies(result)]
  used: set[Entry] = set()
  findings, notes = [], []
  for finding in result.findings:
    reasons, problem = {}, None
    for element, size in finding.elements.items():
      naming = [entry for entry in entries if entry.names(finding, element)]
      used.update(naming)
      if within := [entry for entry in naming if size <= entry.bound]:
        reasons[within[0].reason] = True
      elif naming:
        bound = max(entry.bound for entry in naming)
        problem = (
          f'{element} differs by {size:.3g}, over the accepted {bound:.3g}'
        )
      else:
        problem = problem or f'{element} is not among the accepted elements'
    if problem is None and reasons:
      finding = dataclasses.replace(finding, accepted='; '.join(reasons))
    elif any(_matches(entry.field, finding.field) for entry in entries):
      notes.append(f'{finding.field}: {problem}')
    findings.append(finding)
  notes += [
    f'stale accepted entry: no difference in {entry.field} was found '
    f'({entry.reason})'
    for entry in entries
    if entry not in used and not result.reason
  ]
  result = dataclasses.replace(result, notes=result.notes + tuple(notes))
  return result.with_findings(tuple(findings))


def require_new(path: files.PathLike) -> None:
  """A reviewed file must not be lost to a draft."""
  if os.path.isfile(path) and os.path.getsize(path):
    raise errors.InputError(
      f'{path} exists; write the draft elsewhere and merge'
    )


def draft(found: Sequence[results.Result]) -> str:
  """Returns a file that accepts every finding, but never one that is a NaN."""

  def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace('\x7f', '\\u007f')

  blocks = [_HEADER]
  for result in found:
    for finding in result.findings:
      size = max(finding.elements.values(), default=math.inf)
      if not math.isfinite(size):
        continue
      exact = finding.field.endswith(('.count', '.dim'))
      cause = finding.cause
      reason = (
        f'{cause.id}: {cause.evidence}' if cause else 'UNEXPLAINED: review this'
      )
      names = ''.join(
        f'  {quoted(name)},\n' for name in sorted(finding.elements)
      )
      blocks.append(
        '[[accept]]\n'
        f'model = {quoted(os.path.basename(result.model))}\n'
        f'backend = {quoted(result.backend)}\n'
        f'field = {quoted(finding.field)}\n'
        f'elements = [\n{names}]\n'
        f'bound = {size if exact else float(f"{_HEADROOM * size:.2g}")!r}\n'
        f'reason = {quoted(finding.accepted or reason)}\n'
      )
  return '\n'.join(blocks)
