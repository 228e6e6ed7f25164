"""A MkDocs hook that lays the site out as the repository is, so that the same links work in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PUBLISHED = (
    "*.md",
    "CITATION.cff",
    "LICENSE",
    "configs/**/*.yaml",
    "docs/*.md",
    "docs/figures/*",
    "examples/*.*",
    "results/*.*",
    "trl_crl/algorithms/*.py",
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    paths = [path.relative_to(ROOT) for pattern in PUBLISHED for path in sorted(ROOT.glob(pattern))]
    ours = [File(path.as_posix(), str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*(file for file in files if file.src_dir != config.docs_dir), *ours])
