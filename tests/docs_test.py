"""The Markdown files' links resolve, and what is generated is current."""

import collections
import pathlib
import re
import tempfile

from absl.testing import absltest

from tests import faults_page

# Links also lead to the example monorepo, which Bazel cannot give to a test. So
# this follows Bazel's symbolic link back to the source tree.
_ROOT = pathlib.Path(__file__).resolve().parents[1]
_PAGES = ('*.md', 'docs/**/*.md', 'examples/*/*.md', 'tests/*/*.md')


def _prose(page):
  return re.sub(r'(?ms)^```.*?^```', '', page.read_text(encoding='utf-8'))


def _anchors(page):
  """Yields the anchor of each heading, as GitHub makes it."""
  seen = collections.Counter()
  for heading in re.findall(r'(?m)^#+ (.*)', _prose(page)):
    anchor = re.sub(r'[^\w -]', '', heading.lower()).replace(' ', '-')
    yield f'{anchor}-{seen[anchor]}' if seen[anchor] else anchor
    seen[anchor] += 1


def _broken_links(page):
  for link in re.findall(r'\]\((?!\w+:)([^)\s]+)\)', _prose(page)):
    path, _, anchor = link.partition('#')
    target = page.parent / path if path else page
    if not target.exists() or (anchor and anchor not in _anchors(target)):
      yield link


class LinksTest(absltest.TestCase):
  def test_every_link_resolves(self):
    pages = [page for pattern in _PAGES for page in _ROOT.glob(pattern)]
    self.assertIn(_ROOT / 'docs/check.md', pages)
    self.assertEmpty([
      f'{page.relative_to(_ROOT)}: {link}'
      for page in pages
      for link in _broken_links(page)
    ])  # fmt: skip

  def test_the_readme_lists_every_page(self):
    readme = _prose(_ROOT / 'README.md')
    pages = [f'docs/{page.name}' for page in _ROOT.glob('docs/*.md')]
    self.assertEmpty([page for page in pages if f'({page})' not in readme])

  def test_a_missing_file_or_heading_is_found(self):
    folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
    (folder / 'other.md').write_text('# A `--flag`, twice\n```\n# code\n```\n')
    (folder / 'page.md').write_text(
      '# Top\n[1](#top) [2](other.md#a---flag-twice) [3](https://example.com)\n'
      '[4](gone.md) [5](other.md#top) [6](other.md#code)\n'
    )
    self.assertEqual(
      list(_broken_links(folder / 'page.md')),
      ['gone.md', 'other.md#top', 'other.md#code'],
    )


class GeneratedTest(absltest.TestCase):
  def test_the_page_of_faults_is_current(self):
    self.assertEqual(
      faults_page.PAGE.read_text('utf-8'),
      faults_page.text(),
      'run tests/faults_page.py',
    )


if __name__ == '__main__':
  absltest.main()
