site_name: trl_crl
site_dir: build/site
strict: true
use_directory_urls: false  # So that the site also opens from a folder.
hooks: [docs/site_files.py]

theme:
  name: readthedocs
  highlightjs: false  # Pygments does it, with nothing to fetch.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            filters: ["!^_", "^_restart$", "^_move$"]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3, slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}}

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Home: README.md
  - The paper:
      - docs/method.md
      - docs/reproduction.md
      - docs/mitigations.md
  - Not forgetting:
      - retain: docs/retain.md
      - docs/retain-studies.md
      - scout: docs/scout.md
  - Benchmarks:
      - docs/benchmarks.md
      - docs/published.md
      - docs/metaworld.md
      - docs/performance.md
      - results/README.md
  - Your own work:
      - docs/own-envs.md
      - docs/own-methods.md
      - docs/parts.md
      - docs/examples.md
  - Reference:
      - docs/configuration.md
      - docs/runs.md
      - docs/report.md
      - docs/architecture.md
      - docs/api.md
      - CHANGELOG.md
      - CONTRIBUTING.md
