site_name: dispatchad
site_description: Exact derivatives of unmodified NumPy and SciPy code
use_directory_urls: false  # so that the built site also works when opened from disk
exclude_docs: |
  generate_coverage.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # load nothing from other hosts
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [style.css]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            show_root_full_path: false
            heading_level: 3
            inherited_members: true
            line_length: 80
            # What tapes and tracked values offer only to the rest of the package.
            filters: ["!^_", "!^answer$"]

nav:
  - Home: index.md
  - Start:
      - tutorial.md
      - scipy.md
      - from-reversediff.md
      - from-jax.md
  - Guides:
      - operators.md
      - tapes.md
      - loops.md
      - solvers.md
      - batches.md
      - complex.md
      - structures.md
      - libraries.md
      - backends.md
      - jax.md
      - debugging.md
      - linear-maps.md
      - bounds.md
      - random.md
      - extending.md
  - Reference:
      - limits.md
      - numpy-coverage.md
      - api.md
      - platforms.md
      - benchmarks.md
      - architecture.md
