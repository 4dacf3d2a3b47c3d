"""A MkDocs hook that gives the site the repository's layout, so that the same relative links work in both."""

from pathlib import Path

from mkdocs.structure.files import File, Files

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
PUBLISHED_PATTERNS = ["README.md", "CHANGELOG.md", "docs/**/*"]
# Other files that the pages link to.
PUBLISHED_PATTERNS += ["Dockerfile", "benchmarks/*.py", "configs/*.toml", "services/**/*"]


def on_files(files, config):
    theme_files = [file for file in files if file.src_dir != config.docs_dir]
    repository_files = [
        File(str(path.relative_to(REPOSITORY_ROOT)), str(REPOSITORY_ROOT), config.site_dir, config.use_directory_urls)
        for pattern in PUBLISHED_PATTERNS
        for path in sorted(REPOSITORY_ROOT.glob(pattern))
        if path.is_file()
    ]
    return Files(theme_files + repository_files)
