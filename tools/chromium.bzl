"""A browser for the test of the HTML page."""

# Says why there is none when the test runs, so that the rest still builds.
_MISSING = """#!/bin/bash
cat >&2 <<'END'
There is no Chromium, and Debian's could not be fetched. Put one on PATH, or
name it in MUJOCO_PARITY_CHROMIUM, then: ./bazelw fetch --force --repo=@chromium
{}
END
exit 1
"""

def _chromium_impl(rctx):
    found = rctx.getenv("MUJOCO_PARITY_CHROMIUM")
    for name in ("chromium-headless-shell", "chromium", "google-chrome"):
        found = found or rctx.which(name)
    if found:
        rctx.file("chromium", "#!/bin/bash\nexec '{}' \"$@\"\n".format(found))
    else:
        script = rctx.path(Label(":chromium_fetch.sh"))
        rctx.watch(script)
        rctx.report_progress("Unpacking Debian's Chromium")
        result = rctx.execute(["bash", script], timeout = 3600)
        if result.return_code:
            rctx.file("chromium", _MISSING.format(result.stderr))
    rctx.file("BUILD.bazel", 'exports_files(["chromium"])\n', executable = False)

chromium = repository_rule(
    implementation = _chromium_impl,
    doc = "The machine's Chromium, or else Debian's, as the script `:chromium`.",
)
