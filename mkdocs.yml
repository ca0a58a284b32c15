# `scripts/manual` builds this into site/, which works offline and without a server.
site_name: rulebound
site_description: Transformers that follow rules beyond their training data, with evidence.
strict: true
use_directory_urls: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # or every page would fetch its fonts
  palette:
    primary: blue grey
    accent: deep orange
  features: [content.code.copy, navigation.footer, navigation.sections]

extra:
  generator: false

extra_css: [site.css]

hooks: [scripts/manual_hooks.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Five jobs:
      - Use a method in your model: own-model.md
      - Test your own idea: own-idea.md
      - Learn a rule from your file: own-file.md
      - Audit your Hugging Face model: pretrained.md
      - Compile a program: psl-tutorial.md
  - Ideas:
      - Concepts: concepts.md
      - The certificate: certificate.md
      - Glossary: glossary.md
  - Research:
      - Comparing methods: compare.md
      - Cursors: cursors.md
      - Your own task: own-tasks.md
      - Extending: extending.md
      - A program as a teacher: teacher.md
      - Sweeps and scale: scale.md
      - Tools for a paper: papers.md
  - Bundled tasks:
      - Position coupling: coupling.md
      - Mask priors: masks.md
      - Unseen symbols: unseen-symbols.md
      - Templatic generation: templatic.md
      - The Chomsky hierarchy: chomsky.md
  - Look-up:
      - Commands: commands.md
      - Filling a sheet: fill.md
      - Recipes and settings: recipes.md
      - Runs: runs.md
      - PSL commands and back ends: psl.md
      - The PSL language: psl-language.md
      - Python API:
          - Overview: reference/index.md
          - Training and runs: reference/runs.md
          - Tasks and layouts: reference/tasks.md
          - Relations and priors: reference/relations.md
          - Model parts: reference/model.md
          - Pretrained models: reference/pretrained.md
          - PSL: reference/psl.md
  - Evidence:
      - Results: results.md
      - Claims and credit: credit.md
