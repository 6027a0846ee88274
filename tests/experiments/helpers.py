import sys


def unload_modules(directory):
    """Remove the modules and packages in `directory` from `sys.modules`."""
    package_names = {path.stem for path in directory.glob("my_*")}
    names = package_names | {path.stem for path in directory.glob("*.py")}
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        del sys.modules[name]
