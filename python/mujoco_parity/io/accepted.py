"""The user's list of accepted differences, a TOML file."""

from collections.abc import Collection, Iterable, Iterator, Sequence
import dataclasses
import math
import os
import re
import sys
import tomllib
from typing import Any, NamedTuple, Self

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.states import States

VERSION = 3

_READABLE = (1, 2, 3)
_PATTERNS = ('model', 'backend', 'field', 'cause', 'elements')


@dataclasses.dataclass(frozen=True)
class Entry:
  """Accepts one field of some elements, up to a difference."""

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
class CauseEntry:
  """Accepts whatever one cause is shown to account for, within two bounds."""

  model: str
  backend: str
  cause: str
  max_effect: float
  max_share: float
  reason: str

  def names(self, cause: str) -> bool:
    # the known faults that ignore one feature are kinds of `ignored_feature`
    kind = 'ignored_feature' if cause.startswith('ignored_') else cause
    return _matches(self.cause, cause) or _matches(self.cause, kind)


class Grant(NamedTuple):
  """A finding that was found acceptable, in its failing states."""

  finding: results.Finding
  reason: str


@dataclasses.dataclass(frozen=True)
class Accepted:
  """The entries that apply to one model on one backend.

  Attributes:
    entries: the entries that name a field. A difference's size decides whether
      they apply.
    causes: the entries that name a cause. Experiments turn them into grants.
    grants: what has been accepted in the states of this one run.
  """

  entries: tuple[Entry, ...] = ()
  causes: tuple[CauseEntry, ...] = ()
  grants: tuple[Grant, ...] = ()

  @classmethod
  def of(
    cls, entries: Sequence[Entry | CauseEntry], model: str, backend: str
  ) -> Self:
    model = model.replace(os.sep, '/')
    own = [
      entry
      for entry in entries
      if _matches(entry.backend, backend)
      and any(_matches(each + entry.model, model) for each in ('', '*/'))
    ]
    return cls(
      tuple(each for each in own if isinstance(each, Entry)),
      tuple(each for each in own if isinstance(each, CauseEntry)),
    )

  def granted(self, states: States, field: str) -> list[Grant]:
    """Returns the grants for one field in the states of one ledger."""
    return [
      grant
      for grant in self.grants
      if grant.finding.where.judged is states and grant.finding.field == field
    ]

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
    """Returns only the entries that match a field in `judged`."""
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
EVERY_CAUSE = CauseEntry('*', '*', '*', sys.float_info.max, 1, 'known')


def literal(name: str) -> str:
  """Returns the pattern that matches a name, and no other text."""
  return re.sub(r'[\\*]', r'\\\g<0>', name)


def _matches(pattern: str, text: str) -> bool:
  # not fnmatch: names may hold brackets
  parts = (
    '.*' if part == '*' else re.escape(part[-1])
    for part in re.findall(r'\\[\\*]|.', pattern, re.DOTALL)
  )
  return re.fullmatch(''.join(parts), text, re.DOTALL) is not None


def read(
  path: files.PathLike, causes: Collection[str]
) -> list[Entry | CauseEntry]:
  """Returns a file's entries, which may name only the given causes."""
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
  _require_keys(str(path), document, ('version', 'accept'), needed=['version'])
  if document['version'] not in _READABLE:
    raise errors.InputError(
      f'{path} has version {document["version"]}; '
      f'this release reads 1 to {VERSION}'
    )
  tables = document.get('accept', [])
  if not (
    isinstance(tables, list) and all(isinstance(t, dict) for t in tables)
  ):
    raise errors.InputError(f'{path}: each entry must be an [[accept]] table')
  entries = [
    _entry(f'{path}, entry {number}', table, causes)
    for number, table in enumerate(tables, 1)
  ]
  return entries if document['version'] > 2 else list(map(_upgraded, entries))


def _upgraded(entry: Entry | CauseEntry) -> Entry | CauseEntry:
  """Converts an entry from before version 3, which had no escapes."""

  def doubled(value: Any) -> Any:
    if isinstance(value, tuple):
      return tuple(map(doubled, value))
    return value.replace('\\', '\\\\')

  patterns = {k: doubled(v) for k, v in vars(entry).items() if k in _PATTERNS}
  return dataclasses.replace(entry, **patterns)


def _require_keys(
  where: str,
  table: dict[str, Any],
  valid: Collection[str],
  needed: Collection[str],
) -> None:
  for key in table:
    if key not in valid:
      raise errors.InputError(f'{where}: {errors.unknown("key", key, valid)}')
  if missing := [key for key in needed if key not in table]:
    raise errors.InputError(f'{where} has no {" and no ".join(missing)}')


def _entry(
  where: str, table: dict[str, Any], causes: Collection[str]
) -> Entry | CauseEntry:
  # choose the kind that shares more keys with the table, so that a misspelt key
  # can be named
  kind = max(
    (Entry, CauseEntry), key=lambda k: len(table.keys() & k.__annotations__)
  )
  types = kind.__annotations__
  _require_keys(where, table, types, needed=types)
  for key, value in table.items():
    if problem := _problem(types[key], value):
      raise errors.InputError(f'{where}: {key} must be {problem}')
  key, known = ('field', fields.BY_NAME) if kind is Entry else ('cause', causes)
  if not any(_matches(table[key], name) for name in known):
    raise errors.InputError(
      f'{where}: {errors.unknown(key, table[key], known)}'
    )
  if kind is Entry:
    return Entry(**{**table, 'elements': tuple(table['elements'])})
  if table['max_share'] > 1:
    raise errors.InputError(f'{where}: max_share must be from 0 to 1')
  return CauseEntry(**table)


def _problem(kind: Any, value: Any) -> str | None:
  """Returns what a value of this type must be, or None if it is valid."""
  if kind is str:
    good = isinstance(value, str) and bool(value.strip())
    return None if good else 'a text that is not empty'
  if kind is float:
    good = type(value) in (int, float) and 0 <= value < math.inf
    return None if good else 'a finite number, 0 or more'
  good = isinstance(value, list) and all(isinstance(e, str) for e in value)
  return None if good else 'a list of texts'
