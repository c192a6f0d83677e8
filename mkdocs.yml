site_name: tilesat
site_description: Solve, enumerate and verify tilings of accelerator kernels
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
nav:
  - Guides:
      - keys.md
  - Operators:
      - operators/matmul.md
  - Figures:
      - figures/keys.md
