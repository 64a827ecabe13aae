"""What every plot is made of. A figure is plotly's JSON.

A colour is named as in page.css, such as `var(--red)`, so that it follows the
reader's dark mode. Two keys of a figure are our own: `clip` names the clip in
which a click seeks, and `labels` lists `{x, y, text}` for points, which are
set so that none covers another.
"""

from collections.abc import Iterable
import math
from typing import Any

import markupsafe

from mujoco_parity import errors

BLUE, GREY, RED, GREEN, AMBER, BAND, SHADE = (
  f'var(--{name})'
  for name in ('blue', 'grey', 'red', 'green', 'amber', 'band', 'shade')
)
LOG = {'type': 'log', 'exponentformat': 'power'}
LEAST, MOST = 1e-4, 1e6  # of an error over its tolerance, as drawn


def text(label: str) -> str:
  """Escapes a label, since plotly reads tags and templates in it."""
  escaped = str(markupsafe.escape(errors.printable(label)))
  return escaped.replace('%{', '%&#123;')


def numbers(values: Iterable[float], digits: int = 3) -> list[float | None]:
  """Returns short numbers for JSON, with a gap for what is not finite."""
  return [
    float(f'{v:.{digits}g}') if math.isfinite(v) else None for v in values
  ]


def axis(title: str = '', **more: Any) -> dict[str, Any]:
  """Returns an axis that cannot be dragged, so a finger scrolls the page."""
  return {
    'title': {'text': text(title), 'standoff': 8},
    'automargin': True,
    'fixedrange': True,
    'gridcolor': 'var(--faint)',
    'zeroline': False,
    **more,
  }


def layout(
  x: dict[str, Any], y: dict[str, Any], height: int = 280, **more: Any
) -> dict[str, Any]:
  """Returns the layout of a plot with these axes, and a legend above it."""
  return {
    'height': height,
    'margin': {'l': 10, 'r': 12, 't': 10, 'b': 10},
    'font': {'family': 'system-ui, sans-serif', 'color': 'var(--text)'},
    'paper_bgcolor': 'var(--card)',
    'plot_bgcolor': 'var(--card)',
    'hoverlabel': {
      'bgcolor': 'var(--card)',
      'bordercolor': GREY,
      'font': {'color': 'var(--text)'},
    },
    'legend': {'orientation': 'h', 'x': 0, 'y': 1.02, 'yanchor': 'bottom'},
    'showlegend': True,
    'dragmode': False,
    'hovermode': 'closest',
    'xaxis': x,
    'yaxis': y,
    **more,
  }


def rule(name: str, colour: str, **at: float) -> dict[str, Any]:
  """Returns a shape with a legend: a dashed line across a plot, at x or y."""
  ((along, value),) = at.items()
  across = 'y' if along == 'x' else 'x'
  return {
    'type': 'line',
    'name': text(name),
    'showlegend': True,
    'line': {'color': colour, 'width': 1.5, 'dash': 'dash'},
    f'{along}0': value,
    f'{along}1': value,
    f'{across}ref': f'{across} domain',
    f'{across}0': 0,
    f'{across}1': 1,
  }
