"""Renders a document as plain text."""

from collections.abc import Iterable, Iterator, Sequence
import textwrap

from mujoco_parity import errors
from mujoco_parity.report import document as document_lib

_INDENT = '  '
_LARGE = (document_lib.Section, document_lib.Table, document_lib.Paste)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
  """Returns rows with their columns aligned."""
  rows = [list(map(errors.printable, row)) for row in rows]
  widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
  return ['  '.join(map(str.ljust, row, widths)).rstrip() for row in rows]


def headline(document: document_lib.Document) -> str:
  subject = '; '.join([document.subject, *document.caveats])
  return errors.printable(f'{document.verdict}: {subject}')


def render(
  document: document_lib.Document,
  verbose: bool = False,
  width: int | None = None,
) -> str:
  """Returns a document as text.

  Args:
    document: what to render.
    verbose: whether to include what is otherwise left to the page.
    width: at which to wrap sentences. Without it each is one line, for grep.
  """
  parts = [
    render(part, verbose, width)
    for part in document.parts
    if verbose or not part.minor
  ]
  if not document.subject:
    own = lines(document.blocks, verbose, width)
    return '\n\n'.join([*parts, '\n'.join(own)])
  own = lines(document.blocks, verbose, width, _INDENT)
  return '\n\n'.join(['\n'.join([headline(document), *own]), *parts])


def lines(
  blocks: Iterable[document_lib.Block],
  verbose: bool = False,
  width: int | None = None,
  indent: str = '',
) -> list[str]:
  """Returns the lines of some blocks, with an empty one around large ones."""
  found: list[str] = []
  was_large = False
  for block in _shown(blocks, verbose):
    if own := _block(block, verbose, width, indent):
      is_large = len(indent) <= len(_INDENT) and isinstance(block, _LARGE)
      if found and (is_large or was_large):
        found.append('')
      found += own
      was_large = is_large
  return found


def _shown(
  blocks: Iterable[document_lib.Block], verbose: bool
) -> Iterator[document_lib.Block]:
  for block in blocks:
    if isinstance(block, document_lib.Verbose):
      yield from _shown(block.blocks if verbose else (), verbose)
    elif isinstance(block, document_lib.Brief):
      yield from () if verbose else (block.block,)
    else:
      yield block


def _block(
  block: document_lib.Block, verbose: bool, width: int | None, indent: str
) -> list[str]:
  """Returns a block's lines. A plot or a 3D view has none."""
  inner = indent + _INDENT

  def wrapped(text: str, indent: str = indent) -> list[str]:
    text = errors.printable(text)
    if width is None:
      return [indent + text] if text else []
    return textwrap.wrap(
      text,
      width,
      initial_indent=indent,
      subsequent_indent=indent + _INDENT,
      break_long_words=False,
      break_on_hyphens=False,
    )

  match block:
    case str():
      return wrapped(block)
    case document_lib.Labelled(label, text):
      return wrapped(f'{label}: {text}')
    case document_lib.Paste(lead, pasted):
      return wrapped(lead) + [inner + errors.printable(t) for t in pasted]
    case document_lib.Items(lead, items):
      return wrapped(lead) + [t for item in items for t in wrapped(item, inner)]
    case document_lib.Table(columns, rows):
      cells = [[c if isinstance(c, str) else c.text for c in r] for r in rows]
      return [indent + line for line in table([columns, *cells])]
    case document_lib.Section(title, blocks):
      return wrapped(title) + lines(blocks, verbose, width, inner)
  return []
