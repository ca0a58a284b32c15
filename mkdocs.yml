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
  - Tutorials:
      - Your own file: tutorials/own-file.md
      - Your own idea: tutorials/own-idea.md
      - Your own Hugging Face model: tutorials/own-model.md
  - Ideas:
      - Concepts: concepts.md
      - The certificate: certificate.md
      - Glossary: glossary.md
  - From a file of examples:
      - Finding the rule: discovery.md
      - Rules with hidden state: machines.md
      - Counters, stacks and parts: counters.md
      - Data with exceptions: approximate.md
      - File formats: files.md
  - Your own research:
      - Your own task: own-tasks.md
      - Extending: extending.md
      - Tools for a paper: papers.md
      - Sweeps, speed and scale: scale.md
      - Pretrained models: pretrained.md
  - Bundled tasks and methods:
      - The Chomsky hierarchy: chomsky.md
      - Position coupling: coupling.md
      - Unseen symbols: unseen-symbols.md
      - Mask priors: masks.md
      - Templatic generation: templatic.md
  - Programs as transformers:
      - PSL tutorial: psl-tutorial.md
      - Running and compiling: psl.md
      - The PSL language: psl-language.md
  - Look-up:
      - Commands: commands.md
      - Recipes and settings: recipes.md
      - Runs: runs.md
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
