site_name: tempo-agents
use_directory_urls: false  # so that the built site also opens from disk
strict: true
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., envs, datasets]
          options:
            docstring_options: {warn_missing_types: false}
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_source: false
            filters: ["!^_", "^__call__$"]
nav:
  - Start:
      - index.md
      - method.md
      - tutorial.md
      - own-env.md
      - robot.md
      - export.md
      - goals.md
      - practice.md
      - glossary.md
  - Using it:
      - options.md
      - environments.md
      - benchmarks.md
      - evaluation.md
      - reports.md
      - training.md
      - troubleshooting.md
      - data.md
      - extending.md
  - Larger models and tasks:
      - full-size.md
      - patch-tokens.md
      - robocasa.md
      - reproducing.md
  - Reference:
      - results.md
      - appendix.md
      - api.md
      - architecture.md
