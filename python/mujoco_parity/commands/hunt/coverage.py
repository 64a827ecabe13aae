"""How much a hunt has tried, and how fast it still finds something new."""

import collections
from collections.abc import Iterable
import dataclasses
from typing import NamedTuple, Self

from mujoco_parity.commands.hunt.generator import plan
from mujoco_parity.commands.hunt.generator import recipes
from mujoco_parity.commands.hunt.state import State


@dataclasses.dataclass(frozen=True)
class Coverage:
  """What was in a model that was judged, and what the backend ran for those.

  Attributes:
    features: how many features were in a judged model.
    of_features: how many the generator has.
    pairs: how many pairs of features were in a judged model.
    of_pairs: how many pairs a model could have, among the features that are not
      left out.
    left_out: the reason for each feature that no judged model could have.
    kernels: how many of the backend's kernels were launched.
    of_kernels: how many its source has, for any of its calls; 0 if not known.
    specializations: in how many forms they were launched.
    files: for each file of the backend, `kernels` and `of_kernels`.
  """

  features: int
  of_features: int
  pairs: int
  of_pairs: int
  left_out: dict[str, str]
  kernels: int
  of_kernels: int
  specializations: int
  files: dict[str, tuple[int, int]]

  @classmethod
  def of(cls, state: State) -> Self:
    never = sorted(state.left_out.keys() - state.partners.keys())
    reached = collections.Counter(f.partition(':')[0] for f in state.kernels)
    return cls(
      len(state.partners),
      len(recipes.FEATURES),
      plan.pairs_tried(state.partners),
      plan.pairs_possible(recipes.FEATURES.keys() - never),
      {name: state.left_out[name] for name in never},
      len(state.kernels),
      sum(state.in_source.values()),
      len(state.reached),
      {file: (reached[file], count) for file, count in state.in_source.items()},
    )


class Point(NamedTuple):
  """What the first so many models had shown."""

  models: int
  faults: int
  known: int  # the distinct reasons for which findings were set aside
  kernels: int


def curve(state: State) -> list[Point]:
  """Returns a point for each model that added something, and for the last."""
  places = {number: place for place, number in enumerate(state.done, 1)}

  def firsts(groups: Iterable[Iterable[int]]) -> list[int]:
    return [min(places.get(n, 1) for n in numbers) for numbers in groups]

  columns = (
    firsts(entry.models for entry in state.faults),
    firsts([number] for number in state.first_known.values()),
    firsts(each.values() for each in state.kernels.values()),
  )
  return [
    Point(count, *(sum(first <= count for first in each) for each in columns))
    for count in sorted({len(places)}.union(*columns))
  ]
