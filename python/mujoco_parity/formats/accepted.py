"""The user's list of accepted differences, a TOML file."""

from collections.abc import Iterable, Iterator, Sequence
import dataclasses
import math
import os
import re
import sys
import tomllib
from typing import Any, Self

import tomli_w

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.core import fields
from mujoco_parity.core import results

VERSION = 1

_HEADER = """\
# Differences that mujoco-parity accepts. Review each reason and bound.
# A bound is the largest |backend - reference| allowed; * matches any text.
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

  def names(self, field: str, element: str) -> bool:
    return _matches(self.field, field) and any(
      _matches(pattern, element) for pattern in self.elements
    )


@dataclasses.dataclass(frozen=True)
class Accepted:
  """The entries that apply to one model on one backend."""

  entries: tuple[Entry, ...] = ()

  @classmethod
  def of(cls, entries: Sequence[Entry], model: str, backend: str) -> Self:
    model = model.replace(os.sep, '/')
    return cls(
      tuple(
        entry
        for entry in entries
        if _matches(entry.backend, backend)
        and any(_matches(each + entry.model, model) for each in ('', '*/'))
      )
    )

  def covers(self, field: str) -> bool:
    return any(_matches(entry.field, field) for entry in self.entries)

  def widest(self, field: str, element: str) -> Entry | None:
    naming = [entry for entry in self.entries if entry.names(field, element)]
    return max(naming, key=lambda entry: entry.bound, default=None)

  def bound(self, field: str, element: str) -> float:
    """Returns the largest difference that is accepted; negative if none is."""
    return entry.bound if (entry := self.widest(field, element)) else -1.0

  def reason(self, field: str, elements: Iterable[str]) -> str:
    entries = filter(None, (self.widest(field, each) for each in elements))
    return '; '.join(dict.fromkeys(entry.reason for entry in entries))

  def misses(self, findings: Sequence[results.Finding]) -> Iterator[str]:
    """Says why findings in a field that has entries are not accepted."""
    for finding in findings:
      if finding.accepted is None and self.covers(finding.field):
        element, size = next(iter(finding.elements.items()))
        problem = 'is not among the accepted elements'
        if entry := self.widest(finding.field, element):
          problem = (
            f'differs by {size:.3g}, over the accepted {entry.bound:.3g}'
          )
        yield f'{finding.field}: {element} {problem}'

  def within(self, judged: Sequence[fields.Field]) -> 'Accepted':
    """Returns the entries that are about one of some fields."""
    return Accepted(
      tuple(
        entry
        for entry in self.entries
        if any(_matches(entry.field, field.name) for field in judged)
      )
    )

  def stale(
    self,
    findings: Sequence[results.Finding],
    judged: Sequence[fields.Field] = fields.FIELDS,
  ) -> Iterator[str]:
    """Names the entries for judged fields that none of the findings needs."""
    for entry in self.within(judged).entries:
      if not any(entry.names(f.field, e) for f in findings for e in f.elements):
        yield (
          f'stale accepted entry: no difference in {entry.field} was found '
          f'({entry.reason})'
        )


EVERYTHING = Accepted((Entry('*', '*', '*', ('*',), sys.float_info.max, '*'),))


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


def require_new(path: files.PathLike) -> None:
  """A reviewed file must not be lost to a draft."""
  if os.path.isfile(path) and os.path.getsize(path):
    raise errors.InputError(
      f'{path} exists; write the draft elsewhere and merge'
    )


def draft(found: Sequence[results.Result]) -> str:
  """Returns a file that accepts every finding, but never one that is a NaN."""
  entries = [
    dataclasses.asdict(_drafted(result, finding))
    for result in found
    for finding in result._to_accept
    if math.isfinite(max(finding.elements.values()))
  ]
  return _HEADER + tomli_w.dumps({'version': VERSION, 'accept': entries})


def _drafted(result: results.Result, finding: results.Finding) -> Entry:
  size = max(finding.elements.values())
  exact = fields.BY_NAME[finding.field].table == fields.EXACT
  exact |= finding.field == 'contact.dim'
  reason = 'follows from a difference above'
  for shown in result.findings:
    if shown._signature == finding._signature:
      cause = shown.cause
      reason = shown.accepted or (
        f'{cause.id}: {cause.evidence}' if cause else 'UNEXPLAINED: review this'
      )
  return Entry(
    model=os.path.basename(result.model),
    backend=result.backend,
    field=finding.field,
    elements=tuple(sorted(finding.elements)),
    bound=size if exact else float(f'{_HEADROOM * size:.2g}'),
    reason=reason,
  )
