"""One task's row of the table, which a worker process makes."""

import dataclasses
import time
from typing import Any

import mujoco
import numpy as np

from mujoco_parity.commands import worker
from mujoco_parity.commands.check import checking
from mujoco_parity.core import results
from mujoco_parity.core.states import States
from mujoco_parity.engines import cpu
from mujoco_parity.io import models
from mujoco_parity.report import findings
from mujoco_parity.report import ranking

KEY, FLAGS = 'survey', 'flags'  # in a result's `extra`

_MOST_STATES = 1024  # in which the distance from converged is measured


@dataclasses.dataclass(frozen=True)
class Difference:
  """The findings of one cause, or one finding that has none.

  Attributes:
    cause: its id.
    finding: the name of the first finding.
    share: the largest share of the states that one of them is in. None if only
      a rollout shows them.
    wrong: the arbiter's answer on the first.
    overrides: values for --override under which they went away.
    remedy: what to do about them.
  """

  cause: str | None
  finding: str
  share: float | None
  wrong: str | None
  overrides: tuple[str, ...] = ()
  remedy: str | None = None


@dataclasses.dataclass(frozen=True)
class Row:
  """What the table says of a task, besides its verdict.

  Attributes:
    differences: the one that matters most first.
    unconverged: see `distance_from_converged`.
    seconds: from having built the task until its verdict.
  """

  differences: tuple[Difference, ...] = ()
  unconverged: float | None = None
  seconds: float | None = None


def distance_from_converged(mjm: mujoco.MjModel, states: States) -> float:
  """Returns how far MuJoCo's qacc is from the optimum of its own problem.

  That is the mean distance over the mean size of the optimum, in these states.

  Args:
    mjm: the model, with the solver's settings that it trains with.
    states: each with its warm start.
  """
  found = []
  for model in (mjm, cpu.converged(mjm)):
    engine = cpu.Engine(model, states)
    engine.forward()
    found.append(engine.read('qacc')['qacc'])
  own, best = found
  sound = np.isfinite(own + best).all(axis=1)
  size = np.linalg.norm(best[sound], axis=1).sum()
  apart = np.linalg.norm((own - best)[sound], axis=1).sum()
  return float(apart / size) if size else 0.0


def _difference(group: list[results.Finding]) -> Difference:
  first, cause = group[0], group[0].cause
  shares = [each.share for each in group if each.share is not None]
  return Difference(
    cause.id if cause else None,
    findings.name(first),
    max(shares, default=None),
    first.wrong,
    cause.overrides if cause else (),
    cause.remedy if cause else None,
  )


def check(
  source: models.Source, name: str, request: checking.Request
) -> results.Result:
  """Returns the result with its Row, having sent the parent its verdict."""
  began = time.monotonic()
  measured: dict[str, Any] = {}

  def with_row(result: results.Result) -> results.Result:
    if result.detail and not measured:
      measured['seconds'] = time.monotonic() - began
      states = result.detail.states.spaced(_MOST_STATES)
      with models.quiet():
        measured['unconverged'] = distance_from_converged(job.mjm, states)
    groups = ranking.groups(result.findings)
    row = Row(tuple(map(_difference, groups)), **measured)
    # without the model and the states, which would cross a pipe for nothing
    return dataclasses.replace(
      result,
      findings=tuple(each.at(judged=None) for each in result.findings),
      extra={**result.extra, KEY: row},
      detail=None,
    )

  job = checking.Job(
    source, request, announce=lambda early: worker.ask(with_row(early))
  )
  return with_row(job.check(name))
