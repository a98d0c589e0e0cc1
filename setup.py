"""Installs projects/ordinal_rcnn as `ordinal_rcnn` and configs as `ordinal_rcnn.configs`."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages("projects"), "ordinal_rcnn.configs"],
    package_dir={"": "projects", "ordinal_rcnn.configs": "configs"},
    package_data={
        "": ["*.yaml", "*.html", "*.css", "*.js", "*.md", "py.typed"],
        "ordinal_rcnn.report": ["templates/*"],
        "ordinal_rcnn.fleet": ["templates/*", "locales/*.po"],
        "ordinal_rcnn.fleet.service": ["migrations/*.py", "migrations/versions/*.py"],
    },
)
