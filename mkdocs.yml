site_name: credal_jax
strict: true
use_directory_urls: false  # So that the built pages open from a folder too.
theme:
  name: material
  font: false
  features: [navigation.tabs, content.code.copy]
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            filters: ["!^_"]
nav:
  - Get started: index.md
  - Guides:
      - guides/error-targets.md
      - guides/evaluation.md
      - guides/healthy.md
      - guides/language-model.md
      - guides/audit.md
      - guides/tasks.md
      - guides/external.md
      - guides/encoders.md
      - guides/storage.md
      - guides/deploy.md
      - For researchers:
          - guides/flax.md
          - guides/per-class.md
          - guides/baselines.md
  - Concepts:
      - concepts/scores.md
      - concepts/method.md
  - Results:
      - results/small-data.md
      - results/causes.md
      - results/operating.md
      - results/annotators.md
      - results/accuracy.md
      - results/speed.md
      - results/paper.md
      - results/baselines.md
      - results/per-class.md
  - Reference:
      - reference/data.md
      - reference/settings.md
      - reference/api.md
      - reference/research-api.md
  - Changelog: changelog.md
