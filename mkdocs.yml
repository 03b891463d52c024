site_name: jaxpretrain
site_dir: out/site
theme:
  name: material
  font: false
hooks: [docs/hooks.py]
exclude_docs: hooks.py
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.superfences, pymdownx.highlight, toc]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/hooks.py:FencedExamples]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            docstring_options: {warnings: false}
nav:
  - index.md
  - Your table: [workflow.md, intervals.md, tables.md, text.md, compare.md, estimators.md, default-learner.md]
  - Latent models: [density.md, surveys.md]
  - Research: [guide.md, optax.md, own-model.md, sweeps.md, studies.md, inference.md, theory.md]
  - Distillation: [distillation.md, distillation-results.md]
  - Figures: [performance.md, benchmarks.md]
  - architecture.md
  - reference.md
