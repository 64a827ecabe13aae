"""Builds the wheel that holds the native builds."""

def _wheel_impl(ctx):
    # A folder, since the file's name depends on what the action finds.
    out = ctx.actions.declare_directory(ctx.label.name)
    args = ctx.actions.args().add("--out", out.path)
    for flag, files in (("--source", ctx.files.srcs), ("--native", ctx.files.extensions)):
        for file in files:
            args.add_all([flag, file.short_path, file])
    for file in ctx.files.license_files:
        args.add_all(["--license", file.basename, file])
    ctx.actions.run(
        executable = ctx.executable._builder,
        arguments = [args],
        inputs = ctx.files.srcs + ctx.files.extensions + ctx.files.license_files,
        outputs = [out],
        mnemonic = "Wheel",
    )
    return DefaultInfo(files = depset([out]), runfiles = ctx.runfiles([out]))

wheel = rule(
    implementation = _wheel_impl,
    attrs = {
        "extensions": attr.label_list(allow_files = [".so"]),
        "license_files": attr.label_list(allow_files = True),
        "srcs": attr.label_list(allow_files = True, doc = "What pyproject.toml builds from."),
        "_builder": attr.label(default = ":build_wheel", executable = True, cfg = "exec"),
    },
)
