# `python3 tools/dev.py docs` builds the site into site/. Paths are relative to the repository: see tools/manual/hook.py.
site_name: somstream
strict: true
use_directory_urls: false
hooks: [tools/manual/hook.py]
theme:
  name: readthedocs
  highlightjs: false
extra_css: [docs/style.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Tutorials:
      - docs/tutorials/agency.md
      - docs/tutorials/meg-lab.md
      - docs/tutorials/library.md
  - How-to guides:
      - docs/how-to/read-files.md
      - docs/how-to/connect-buoys.md
      - docs/how-to/alert-rules.md
      - docs/how-to/notifications.md
      - docs/how-to/investigating.md
      - docs/how-to/corrections.md
      - docs/how-to/reports.md
      - docs/how-to/fields.md
      - docs/how-to/meg-input.md
      - docs/how-to/meg-python.md
      - docs/how-to/console.md
      - docs/how-to/operations.md
      - docs/how-to/train-and-classify.md
      - docs/how-to/rasters.md
  - Reference:
      - docs/reference/configuration.md
      - docs/reference/commands.md
      - docs/reference/python.md
      - docs/reference/water-input.md
      - docs/reference/tables.md
      - docs/reference/topics.md
      - docs/reference/water.md
      - docs/reference/alerts.md
      - docs/reference/estimates.md
      - docs/reference/fields.md
      - docs/reference/meg.md
      - docs/reference/maps.md
      - docs/reference/guarantees.md
  - The project:
      - docs/benchmarks.md
      - docs/architecture.md
      - CHANGELOG.md
