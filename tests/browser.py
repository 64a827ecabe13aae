"""Headless Chromium, driven by Playwright."""

import contextlib
import os
import pathlib
import shutil
import tempfile

from absl.testing import parameterized
from playwright import sync_api

WIDE, NARROW = ({'width': width, 'height': 900} for width in (1160, 390))
PLAYER = 'document.querySelector(".result:not([hidden])")?.player'

_MILLISECONDS = 120_000  # software rendering is slow on a busy machine
# WebGL in software; the rest of a page is drawn quicker without that
_FLAGS = [
  '--use-angle=swiftshader',
  '--enable-unsafe-swiftshader',
  '--disable-gpu-compositing',
  '--disable-gpu-rasterization',
  '--disable-accelerated-2d-canvas',
]


def _program():
  for name in (
    os.environ.get('MUJOCO_PARITY_CHROMIUM', ''),
    'chromium-headless-shell',
    'chromium',
    'google-chrome',
  ):
    if found := shutil.which(name):
      return os.path.abspath(found)
  raise RuntimeError('put Chromium on PATH, or in MUJOCO_PARITY_CHROMIUM')


class Browser:
  """One tab, and the errors and requests of the page that it last opened."""

  def __init__(self):
    self.errors, self.requests = [], []
    with contextlib.ExitStack() as stack:
      home = stack.enter_context(
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
      )
      chromium = stack.enter_context(
        sync_api.sync_playwright()
      ).chromium.launch(
        executable_path=_program(), args=_FLAGS, env=os.environ | {'HOME': home}
      )
      stack.callback(chromium.close)
      self.page = chromium.new_page(viewport=WIDE)
      self.close = stack.pop_all().close
    self.page.set_default_timeout(_MILLISECONDS)
    self.page.on('request', lambda request: self.requests.append(request.url))
    self.page.on('pageerror', lambda error: self.errors.append(str(error)))
    self.page.on('console', self._on_console)
    self.page.on('dialog', self._on_dialog)

  def _on_console(self, message):
    if message.type == 'error':
      self.errors.append(message.text)

  def _on_dialog(self, dialog):
    self.errors.append(f'a dialog opened: {dialog.message}')
    dialog.dismiss()

  def open(self, path):
    self.errors, self.requests = [], []
    self.page.goto(pathlib.Path(path).absolute().as_uri())
    self.settle()

  def settle(self):
    """Waits until the plots and the replay are drawn."""
    self.run(f'Promise.all([document.drawn, {PLAYER}?.drawn]).then(() => 0)')

  def run(self, script):
    """Returns the value of an expression, awaited if it is a promise."""
    return self.page.evaluate(script)

  def click(self, selector, across=0.5):
    """Moves the mouse some way across an element, and clicks there."""
    element = self.page.locator(selector).first
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    self.page.mouse.click(
      box['x'] + across * box['width'], box['y'] + box['height'] / 2
    )
    self.settle()

  def point(self, selector, x, y):
    """Returns the place in the window of a place in an element."""
    element = self.page.locator(selector).first
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    return box['x'] + x, box['y'] + y


class TestCase(parameterized.TestCase):
  """Fails if a page has an error, makes a request or runs a name as HTML."""

  @classmethod
  def setUpClass(cls):
    super().setUpClass()
    cls.browser = Browser()
    cls.addClassCleanup(cls.browser.close)

  def setUp(self):
    super().setUp()
    self.browser.page.set_viewport_size(WIDE)
    self.browser.page.emulate_media(color_scheme='light')

  def tearDown(self):
    self.assertEmpty(self.browser.errors)
    requests = [u for u in self.browser.requests if not u.startswith('data:')]
    self.assertLen(requests, 1)  # the page itself
    self.assertIsNone(self.browser.run('document.querySelector("img, .mine")'))
    super().tearDown()

  def open(self, html):
    self.browser.open(self.create_tempfile('page.html', html).full_path)

  def texts(self, selector):
    """Returns the text of each such element that can be seen."""
    found = self.browser.page.locator(selector).filter(visible=True)
    return found.all_text_contents()

  def text(self, selector):
    return self.texts(selector)[0]

  def player(self, expression):
    """Returns an expression of `p`, the replay that is shown."""
    return self.browser.run(f'((p) => {expression})({PLAYER})')

  def assert_reads_narrow_and_dark(self):
    """Changes the open page to a phone's width and to dark mode."""
    page = self.browser.page
    page.set_viewport_size(NARROW)
    page.emulate_media(color_scheme='dark')
    page.wait_for_function(
      '() => [...document.querySelectorAll(".chart")].every((chart) => '
      '!chart.clientWidth || chart.layout.width === chart.clientWidth && '
      'chart.layout.paper_bgcolor === "#1a1e24")'
    )
    self.browser.settle()
    width = self.browser.run('document.documentElement.scrollWidth')
    self.assertEqual(width, NARROW['width'])
