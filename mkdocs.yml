site_name: chunkstore
site_dir: build/docs
strict: true
exclude_docs: "*.py"
theme: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # The options of `convert` are declared elsewhere, and added as it is imported.
            extensions: [docs/reference.py]
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
markdown_extensions:
  - tables
  - pymdownx.superfences
nav:
  - Home: index.md
  - tutorial.md
  - Making stores:
      - converting.md
      - published.md
      - inspecting.md
      - stores.md
  - Training:
      - loading.md
      - transforms.md
      - recipes.md
      - trainers.md
      - from-torch.md
  - Kinds of data:
      - detection.md
      - volumes.md
      - large-images.md
      - scaling.md
  - Reference:
      - reference/sources.md
      - reference/labels.md
      - reference/stores.md
      - reference/loading.md
      - reference/transforms.md
      - reference/volumes.md
      - reference/remote.md
      - api.md
  - How it works:
      - guarantees.md
      - performance.md
      - format.md
      - architecture.md
