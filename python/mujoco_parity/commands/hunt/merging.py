"""Decides which findings of different models are the same, and which known."""

import hashlib
import re
from typing import NamedTuple

import mujoco

from mujoco_parity.core import fields
from mujoco_parity.core import results

# These causes say where to look, but name no mechanism that is known.
_OPEN_CAUSES = 'algorithm ignored_feature other_worlds scatter'.split()
# the name of a generated element, and the rest of a need after it
_ELEMENT = re.compile(r'\S*_\d+\b.*')


class Key(NamedTuple):
  """A finding's signature and needs, without the names of any one model.

  Attributes:
    stage: where it arises.
    field: the output that differs.
    subject: the type of its element, in words.
    finite: whether the backend's value is finite.
    needs: the features without which it goes away.
  """

  stage: str
  field: str
  subject: str
  finite: bool
  needs: tuple[str, ...]

  @property
  def name(self) -> str:
    """What its files are called, in any hunt that finds it."""
    digest = hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:6]
    return re.sub(r'\W+', '_', f'{self.field} {self.subject} {digest}')

  @property
  def title(self) -> str:
    text = f'{self.stage}: {self.field}'
    if self.subject:
      text += f' of {self.subject}'
    if not self.finite:
      text += ', not finite'
    return f'{text}; needs {", ".join(self.needs)}' if self.needs else text


def key(mjm: mujoco.MjModel, finding: results.Finding) -> Key:
  signature = finding.signature
  field = signature.family.field or signature.field
  named = (n for n in finding.needs if not n.startswith(finding.element))
  needs = {_general(need) for need in named} - {''}
  subject = _subject(mjm, finding)
  return Key(finding.stage, field, subject, signature.finite, (*sorted(needs),))


def _general(need: str) -> str:
  """Strips the element's name from a need, leaving `limit of joint`, say.

  A need that only names an element becomes empty.
  """
  rest = _ELEMENT.sub('', need).strip()
  is_feature = re.search(r'(?<!contact) of \w', rest)
  return rest if rest == need or is_feature else ''


def known_cause(finding: results.Finding) -> str | None:
  """Returns the id of the known difference that a finding is, if it is one."""
  cause = finding.cause
  return cause.id if cause and cause.id not in _OPEN_CAUSES else None


def _subject(mjm: mujoco.MjModel, finding: results.Finding) -> str:
  """Names the signature's variety, or the type of an actuator or a tendon."""
  field, locus = fields.BY_NAME.get(finding.field), finding.where.locus
  # a rollout's finding is about what is kept between steps, whichever sensor
  # shows it
  if field is None or locus is None or finding.stage == 'rollout':
    return ''
  if types := finding.signature.types:
    return f'{types[0]}-{types[-1]}' if field.kind == 'pair' else types[0]
  if locus.kind == 'actuator' and finding.stage == 'tendons':
    transmission = mujoco.mjtTrn(int(mjm.actuator_trntype[locus.ids[0]]))
    return transmission.name.removeprefix('mjTRN_').lower()
  if locus.kind in ('actuator', 'tendon'):
    # the generator names these by their type
    return getattr(mjm, locus.kind)(locus.ids[0]).name.rpartition('_')[0]
  return ''
