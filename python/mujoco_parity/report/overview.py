"""A table and a plot that compare the results of one report."""

from collections.abc import Sequence
import dataclasses


@dataclasses.dataclass(frozen=True)
class Table:
  columns: list[str]
  rows: list[list[str]]


@dataclasses.dataclass(frozen=True)
class Point:
  label: str
  x: float | None
  y: float | None
  best: bool  # whether no other point beats it


@dataclasses.dataclass(frozen=True)
class Plot:
  x: str  # the titles of the axes
  y: str
  points: list[Point]


@dataclasses.dataclass(frozen=True)
class Overview:
  table: Table
  plot: Plot | None
  labels: list[str]  # for each result, its backend and what sets it apart
  remarks: Sequence[str] = ()  # paragraphs under the table
