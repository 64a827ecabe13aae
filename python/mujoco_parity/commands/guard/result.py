"""What the experiments on an incident found, as data and as a document."""

from collections.abc import Iterator
import dataclasses
import shlex
from typing import Any

from mujoco_parity.commands.guard import needs as needs_lib
from mujoco_parity.commands.guard import places
from mujoco_parity.commands.guard import remedies
from mujoco_parity.commands.guard import replay as replay_lib
from mujoco_parity.core import change as change_lib
from mujoco_parity.core import results
from mujoco_parity.core.states import States
from mujoco_parity.report import checks
from mujoco_parity.report import document
from mujoco_parity.report import words

MODEL, FLOAT32, ENGINE, INPUT, OVERFLOW = (
  'model float32 engine input overflow'.split()
)

_QUESTION = 'Why did this world blow up, and what stops it?'
SYMPTOMS = {
  'nan': 'held a NaN',
  'runaway': 'had run away',
  'input': 'was given a bad number',
  'warm_start': 'had a bad number in its warm start',
  'rows': 'had lost constraint rows',
  'contacts': 'had the most contacts in a full pool',
  'collider': 'had overflowed a collider',
}
_ORIGINS = {
  MODEL: "It is the model's",
  FLOAT32: "It is float32's",
  ENGINE: "It is the engine's",
  INPUT: 'It came from an input',
  OVERFLOW: 'It is an overflow',
}
_LONGEST_FLAG = 200  # characters; a longer one is left to --json


@dataclasses.dataclass
class Diagnosis:
  """The answers for one incident. What no experiment showed stays None.

  Attributes:
    replay: the incident, as it was run.
    path: its file.
    replays: whether the backend does it again here.
    origin: whose it is.
    evidence: sentences that say why.
    place: where it began.
    needs: the world's own values without which it does not happen.
    remedy: settings that were seen to hold.
    advice: sentences on what to do that no setting can.
    tried: the runs that were made, each with its outcome.
    stopped: whether the user's own overrides stop it.
    notes: anything else.
    motion: the world's states up to the blow-up, for the page.
  """

  replay: replay_lib.Replay
  path: str
  replays: bool = False
  origin: str | None = None
  evidence: list[str] = dataclasses.field(default_factory=list)
  place: places.Place | None = None
  needs: tuple[needs_lib.Need, ...] = ()
  remedy: remedies.Remedy | None = None
  advice: list[str] = dataclasses.field(default_factory=list)
  tried: list[str] = dataclasses.field(default_factory=list)
  stopped: bool = False
  notes: list[str] = dataclasses.field(default_factory=list)
  motion: States | None = None

  @property
  def overrides(self) -> tuple[str, ...]:
    """The user's own, and then the remedy; none without a remedy."""
    if self.stopped:
      return self.replay.given.overrides
    return (
      (self.replay.given + self.remedy.change).overrides if self.remedy else ()
    )

  def _extra(self) -> dict[str, Any]:
    incident, remedy = self.replay.incident, self.remedy
    place = self.place._asdict() if self.place else {}
    return {
      'kind': incident.kind,
      'world': incident.world,
      'seen_at': incident.step,
      **dict.fromkeys(places.Place._fields),
      **place,
      'replays': self.replays,
      'origin': self.origin,
      'evidence': self.evidence,
      'needs': [dataclasses.asdict(need) for need in self.needs],
      'overrides': list(self.overrides),
      'slowdown': remedy and remedy.slowdown,
      'confirmed_on': remedy.held - len(remedy.failed) if remedy else 0,
      'advice': self.advice,
      'tried': self.tried,
    }

  def published(self) -> results.Result:
    verdict, reason = results.DIFFERS, None
    if self.stopped:
      verdict = results.MATCH
    elif self.origin is None:
      verdict, reason = results.INCONCLUSIVE, 'the incident does not replay'
    return results.Result(
      self.path,
      self.replay.name,
      verdict,
      states=int(self.replay.known.sum()),
      reason=reason,
      notes=tuple(self.notes),
      extra={'incident': self._extra()},
      worlds=self.replay.incident.worlds,
    )

  def describe(self) -> document.Document:
    result = self.published()
    return document.Document(
      result.verdict,
      checks.subject(result),
      [*self.answers(), *checks.notes(result), *self._details()],
      _QUESTION,
      word='blew up' if result.verdict == results.DIFFERS else '',
    )

  def answers(self) -> Iterator[document.Block]:
    incident = self.replay.incident
    yield (
      f'After {words.count(incident.step, "step")}, world {incident.world} of '
      f'{incident.worlds:,} {SYMPTOMS[incident.kind]}.'
    )
    if self.stopped:
      yield (
        f'It replays as it was recorded. With {self.replay.given}, it holds '
        f'for {replay_lib.LONG:,} steps.'
      )
      return
    if self.origin is None:
      yield document.Items('It does not replay. These were tried:', self.tried)
      yield from self.advice
      return
    if place := self.place:
      yield document.Labelled(
        'began',
        f'In step {place.step:,}, in the stage {place.stage}: {place.element}.',
      )
    yield document.Labelled(
      'origin', ' '.join([f'{_ORIGINS[self.origin]}.', *self.evidence])
    )
    for need in self.needs[:6]:
      yield document.Labelled('needs', sentence(need))
    if len(self.needs) > 6:
      yield f'It needs {len(self.needs) - 6} more values, which --json lists.'
    for text in self.advice:
      yield document.Labelled('remedy', text)
    if self.remedy:
      yield from self._remedy(self.remedy)
    elif not self.advice:
      yield 'None of the settings that were tried stops it.'

  def _remedy(self, remedy: remedies.Remedy) -> Iterator[document.Block]:
    change, held = remedy.change, remedy.held - len(remedy.failed)
    text = f'With this, it holds for {replay_lib.LONG:,} steps'
    if remedy.held > 1:
      text += f', in {held} of the {remedy.held} incidents of its kind'
    if remedy.slowdown == 1:
      text += ', at no cost in speed'
    elif remedy.slowdown:
      text += (
        f'. Here the backend then takes {remedy.slowdown:.2g} times as long'
      )
    lines = [
      *change.paste(self.replay.mjm, change_lib.python),
      *(
        f'{name}={value}  # where the data is made'
        for name, value in change.options.items()
      ),
    ]
    command = ['mujoco-parity', 'check', self.path]
    command += [f'--override={each}' for each in self.overrides]
    if max(map(len, command[3:])) > _LONGEST_FLAG:
      fields = ' and '.join(change.settings)
      yield f'{text}: {fields} as --json lists it, under `overrides`.'
    else:
      yield document.Paste(f'{text}:', lines)
      yield document.Verbose(
        [document.Paste('To see it:', [shlex.join(command)])]
      )
    if remedy.failed:
      yield document.Items('These still blow up with it:', remedy.failed)

  def _details(self) -> Iterator[document.Block]:
    if self.motion is not None and len(self.motion):
      track = document.Track('the world', self.replay.mjm, self.motion)
      yield document.Motion('The last steps', 'Up to the blow-up.', [track])
    if self.origin is not None and self.tried:
      yield document.Verbose([document.Items('The replays:', self.tried)])


def sentence(need: needs_lib.Need) -> str:
  text = (
    f'{need.entry} is {need.value:.3g}, and {need.nominal:.3g} in the model.'
  )
  if need.threshold is None:
    return text
  side = 'under' if need.value < need.nominal else 'over'
  return f'{text} It blows up {side} about {need.threshold:.3g}.'
