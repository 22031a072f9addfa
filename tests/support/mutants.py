"""A copy of the project, without its manifests, whose files a test may change."""

import shutil

from .building import ROOT, run_kerndex


class Checkout:
    def __init__(self, folder):
        self.root = folder
        for name in ("python", "templates", "registry"):
            shutil.copytree(
                ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        (folder / "instances").mkdir()
        shutil.copy(ROOT / "SConstruct", folder)

    def edit(self, name, old, new):
        file = self.root / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new, 1))

    def kerndex(self, *arguments, environment=()):
        variables = {"PYTHONPATH": str(self.root / "python")} | dict(environment)
        return run_kerndex(*arguments, environment=variables, cwd=self.root)
