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
  - Start: index.md
  - Guides:
      - guides/votes.md
      - guides/external.md
      - guides/error-targets.md
      - guides/queues.md
      - guides/audit.md
      - guides/ordered.md
      - guides/corrections.md
      - guides/fine-tuning.md
      - guides/sklearn.md
      - guides/sharing.md
      - guides/serving.md
      - guides/export.md
      - guides/scale.md
      - For researchers:
          - guides/flax.md
          - guides/per-class.md
          - guides/baselines.md
  - Concepts:
      - concepts/scores.md
      - concepts/method.md
      - concepts/guarantees.md
      - concepts/glossary.md
  - Results:
      - results/causes.md
      - results/accuracy.md
      - results/encoders.md
      - results/decisions.md
      - results/annotators.md
      - results/ordered.md
      - results/speed.md
      - results/baselines.md
      - results/paper.md
      - results/per-class.md
      - results/alternatives.md
  - Reference:
      - Python API:
          - reference/api/package.md
          - reference/api/sklearn.md
          - reference/api/report.md
          - reference/api/core.md
          - reference/api/heads.md
          - reference/api/perclass.md
          - reference/api/selective.md
          - reference/api/baselines.md
      - reference/data.md
      - reference/predictions.md
      - reference/settings.md
      - reference/evaluation.md
      - reference/audit.md
      - reference/encoders.md
      - reference/storage.md
      - reference/server.md
      - reference/export.md
      - reference/core.md
      - reference/formulas.md
      - reference/baselines.md
      - reference/datasets.md
      - reference/dependencies.md
  - Changelog: changelog.md
