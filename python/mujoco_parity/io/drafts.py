"""A first file of accepted differences, for the user to review."""

from collections.abc import Iterator, Sequence
import dataclasses
import math
import os

import tomli_w

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.io import accepted

_HEADER = """\
# Differences that mujoco-parity accepts. Review each reason and bound.
# max_effect is on the next qvel, and max_share is of the judged states.
# A bound is the largest |backend - reference| allowed.
# In a name, * matches any text; after a backslash, it is a plain star.
"""
# a bound is this many times the difference seen, since devices and versions
# vary
_HEADROOM = 1.5
# These need more headroom. The largest effect depends on which states are
# judged. And one lasting contact can fill much of a trajectory, which is half
# of the default states.
_EFFECT_HEADROOM, _SHARE_HEADROOM = 5, 0.25


def require_new(path: files.PathLike) -> None:
  """Refuses to replace a file with a draft, since it may be reviewed work."""
  if os.path.isfile(path) and os.path.getsize(path):
    raise errors.InputError(
      f'{path} exists; write the draft elsewhere and merge'
    )


def draft(found: Sequence[results.Result]) -> str:
  """Returns a file that accepts every finding, but never one that is a NaN.

  Args:
    found: any number of runs of each model and backend. A finding that was
      accepted by its cause gets an entry for that cause. Any other gets an
      entry for its field.
  """
  groups: dict[tuple[str, str], list[results.Result]] = {}
  for result in found:
    groups.setdefault((result.model, result.backend), []).append(result)
  entries: list[dict[str, object]] = []
  for (model, backend), runs in groups.items():
    names = {'model': os.path.basename(model), 'backend': backend}
    owner = {key: accepted.literal(name) for key, name in names.items()}
    entries += [dataclasses.asdict(each) | owner for each in _by_cause(runs)]
    entries += [dataclasses.asdict(each) | owner for each in _by_field(runs)]
  text = tomli_w.dumps({'version': accepted.VERSION, 'accept': entries})
  return _HEADER + ''.join(map(_visible, text))


def _visible(character: str) -> str:
  """Escapes a character that TOML allows but that a reviewer could not see."""
  if character.isprintable() or character == '\n':
    return character
  return f'\\U{ord(character):08x}'


def _short(number: float) -> float:
  return float(f'{number:.2g}')


def _by_cause(runs: Sequence[results.Result]) -> Iterator[accepted.CauseEntry]:
  seen = [entry for run in runs for entry in run.accepted_causes]
  for cause in dict.fromkeys(entry.cause for entry in seen):
    own = [entry for entry in seen if entry.cause == cause]
    share = 2 * max(entry.max_share for entry in own) + _SHARE_HEADROOM
    yield dataclasses.replace(
      own[0],
      max_effect=_short(_EFFECT_HEADROOM * max(e.max_effect for e in own)),
      max_share=_short(min(share, 1)),
    )


def _by_field(runs: Sequence[results.Result]) -> Iterator[accepted.Entry]:
  found = [
    finding
    for run in runs
    for finding in run.to_accept
    if math.isfinite(max(finding.elements.values()))
  ]
  shown = {f.signature: f for run in runs for f in run.findings}
  for signature in dict.fromkeys(finding.signature for finding in found):
    own = [each.elements for each in found if each.signature == signature]
    size = max(size for elements in own for size in elements.values())
    exact = fields.BY_NAME[signature.field].table == fields.EXACT
    exact |= signature.field == 'contact.dim'
    yield accepted.Entry(
      model='*',
      backend='*',
      field=signature.field,
      elements=tuple(
        sorted({accepted.literal(n) for each in own for n in each})
      ),
      bound=size if exact else _short(_HEADROOM * size),
      reason=_reason(shown.get(signature)),
    )


def _reason(finding: results.Finding | None) -> str:
  if finding is None:
    return 'follows from a difference above'
  if finding.accepted:
    return finding.accepted
  if cause := finding.cause:
    return f'{cause.id}: {cause.evidence}'
  return 'UNEXPLAINED: review this'
