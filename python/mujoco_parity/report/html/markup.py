"""Pieces of HTML, in which the user's text stays text."""

from collections.abc import Iterable, Sequence

from markupsafe import Markup

from mujoco_parity import errors


def tag(name: str, *children: object, **attributes: object) -> Markup:
  """Returns an element, in which all that is not `Markup` is escaped.

  Args:
    name: of the element.
    *children: its content.
    **attributes: `class_` is `class`, and `data_x` is `data-x`.
  """
  listed = Markup().join(
    Markup(' {}="{}"').format(key.rstrip('_').replace('_', '-'), _shown(value))
    for key, value in attributes.items()
  )
  inner = Markup().join(map(_shown, children))
  return Markup('<{0}{1}>{2}</{0}>').format(name, listed, inner)


def _shown(value: object) -> str:
  return value if isinstance(value, Markup) else errors.printable(str(value))


def card(*children: object, kind: str = '') -> Markup:
  return tag('div', *children, class_=f'card {kind}'.strip())


def muted(*children: object) -> Markup:
  return tag('p', *children, class_='muted')


def code(lines: Iterable[str]) -> Markup:
  """Returns lines that can be copied as they are."""
  return tag('pre', Markup('\n').join(map(_shown, lines)))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
  """Returns a table that scrolls sideways if it is too wide."""
  head = tag('tr', *(tag('th', name) for name in columns))
  body = (tag('tr', *(tag('td', cell) for cell in row)) for row in rows)
  return tag('div', tag('table', head, *body), class_='scroll')


def folded(summary: str, items: Iterable[str]) -> Markup:
  """Returns a list that opens on a click."""
  listed = tag('ul', *(tag('li', item) for item in items))
  return tag('details', tag('summary', summary), listed)


def badge(verdict: str, text: str | None = None) -> Markup:
  """Returns a verdict, or another text, in the verdict's colour."""
  return tag('span', text or verdict, class_=f'badge {verdict}')


def status(word: str) -> Markup:
  """Returns a word of the terminal's tables, such as `ok`, in its colour."""
  return tag('span', word, class_=word.lower().partition(':')[0])


def tab_link(number: int, text: str) -> Markup:
  """Returns a link that opens one of the page's tabs."""
  return tag('button', text, class_='link', data_result=number)
